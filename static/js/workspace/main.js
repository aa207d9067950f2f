// Entry module of the workspace: creates the state, connects it to the server and the page, and starts synchronizing.

import { callApi } from "../common/api.js";
import { readPageData } from "../common/dom.js";
import { initAnswerStats } from "./panels/answer-stats.js";
import { initDataChanges } from "./panels/data-changes.js";
import { initEmptyState } from "./panels/empty-state.js";
import { initFeatureFilter } from "./panels/feature-filter.js";
import { initHistoryDialog } from "./panels/history-dialog.js";
import { initNotices, showError } from "./panels/notices.js";
import { initActionBar } from "./questions/ordering/action-bar.js";
import { Board } from "./questions/ordering/board.js";
import { initComparisonDialog } from "./questions/ordering/comparison-dialog.js";
import { initDragging } from "./questions/ordering/dragging.js";
import { initKeyboard } from "./questions/ordering/keyboard.js";
import { initRankList } from "./questions/ordering/rank-list.js";
import { AnswerTimer } from "./state/answer-timer.js";
import { LocalStore } from "./state/local-store.js";
import { Outbox } from "./state/outbox.js";
import { QuestionState } from "./state/question-state.js";
import { SubmissionStore } from "./state/submission-store.js";
import { createAnswerActions } from "./sync/answer-actions.js";
import { QuestionQueue } from "./sync/question-queue.js";
import { WorkspaceClient } from "./sync/workspace-client.js";
import { ScanViewer } from "./viewer/scan-viewer.js";
import { SliceCache } from "./viewer/slice-cache.js";
import { initViewerControls } from "./viewer/viewer-controls.js";

const pageContext = readPageData("context");
const preferences = new LocalStore(localStorage, pageContext, "preference");
const drafts = new LocalStore(localStorage, pageContext, "draft");
const submissions = new SubmissionStore(localStorage, pageContext);
const outbox = new Outbox(localStorage, pageContext);
const timer = new AnswerTimer(() => !document.hidden);
const state = new QuestionState(drafts, timer);

const client = new WorkspaceClient(callApi, pageContext);
const queue = new QuestionQueue(client, outbox, { everything: preferences.get("everything") ?? false, search: "" });
const confirmAction = (message) => confirm(message);
const actions = createAnswerActions({ state, queue, client, outbox, drafts, submissions, confirmAction });

const sliceCache = new SliceCache(client.cohortPath, pageContext.planes);
const viewer = new ScanViewer(pageContext, sliceCache, preferences.get("mirrored") ?? false);
const board = new Board({ state, viewer });

// This listener is added before those of the panels, which read `state.question`.
queue.addEventListener("change", () => {
  const [question = null, nextQuestion] = queue.isSuspended ? [] : queue.questions;
  if (state.question !== question) state.openQuestion(question);
  viewer.setNextQuestion(nextQuestion);
});
queue.addEventListener("invalidate", () => sliceCache.clear());
queue.addEventListener("error", ({ detail }) => reportError(detail));

initViewerControls({ viewer, preferences });
initDragging({ state, board });
initKeyboard({ state, board });
initComparisonDialog({ state, board, viewer });
initRankList({ state, board });
initDataChanges({ state, queue, drafts, showError });
initEmptyState({ state, queue, client });
initNotices({ queue, outbox });
initAnswerStats({ state, queue, client, outbox });
initHistoryDialog({ queue, client, actions });
initActionBar({ state, queue, board, actions, preferences, showError });
initFeatureFilter({ state, queue, preferences });

for (const type of ["visibilitychange", "pointermove", "pointerdown", "keydown", "wheel"]) {
  document.addEventListener(type, () => timer.recordActivity(), { capture: true, passive: true });
}
document.addEventListener("visibilitychange", () => (document.hidden ? state.saveDraft() : queue.syncWithServer()));
addEventListener("online", () => queue.syncWithServer());
addEventListener("focus", () => queue.syncWithServer({ refetch: true }));
addEventListener("storage", (event) => [drafts, outbox].forEach((store) => store.handleStorageEvent(event)));

const renderPage = () => queue.dispatchEvent(new Event("change"));
outbox.addChangeListener(renderPage);

// A stored rejection may no longer apply, so each page load retries it once.
for (const entry of outbox.listRejected()) outbox.retryEntry(entry);
renderPage();
queue.syncWithServer();
