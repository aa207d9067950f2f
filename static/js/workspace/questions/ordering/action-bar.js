// The buttons that act on the displayed question, the hint beside them, and the banner of a practice or a revision.

import { getElement, updateText } from "../../../common/dom.js";
import { formatCount } from "../../../common/format.js";
import { countRanked, EMPTY_ORDERING, isSubmittable, rankRemainingLast } from "../../state/ordering.js";
import { createPracticeQuestion, getPracticeInstruction } from "./practice.js";

const REVISION_MESSAGE = "You are looking at an earlier question. Submitting replaces what you said.";

function getHint(state, container) {
  if (!state.question) return "";
  const [rankedCount, cardCount] = [countRanked(state.ordering), state.aliases.length];
  if (cardCount < 2) return "Too few patients are left to order. Skip this question.";
  if (!rankedCount) {
    const isScrollable =
      container.scrollWidth > container.clientWidth ||
      (container.matches(".gallery") && container.scrollHeight > container.clientHeight);
    const [rankVerb, scrollVerb] = matchMedia("(pointer: coarse)").matches
      ? ["Tap", "Swipe"]
      : ["Click or drag", "Scroll"];
    return `${rankVerb} the most alike first.${isScrollable ? ` ${scrollVerb} to see all ${cardCount}.` : ""}`;
  }
  if (rankedCount === 1) return "Rank at least one more.";
  return cardCount > rankedCount ? `${formatCount(cardCount - rankedCount, "patient")} will count as not judged.` : "";
}

/** Binds the buttons to `actions`, and renders them whenever `state` or `queue` changes. */
export function initActionBar({ state, queue, board, actions, preferences, showError }) {
  const skipDialog = getElement("skip-dialog");

  function renderControls() {
    const { question, ordering } = state;
    const { stats } = queue;
    const isPractice = Boolean(question?.isPractice);
    const isRevision = Boolean(question?.original);
    const hasHistory = actions.canUndo() || stats?.answered > 0 || stats?.skipped > 0;
    getElement("submit").disabled = !question || !isSubmittable(ordering);
    getElement("rank-remaining").disabled = !question || !countRanked(ordering) || !state.pendingAliases.length;
    getElement("clear").disabled = !question || state.pendingAliases.length === state.aliases.length;
    getElement("skip").disabled = !question || isPractice;
    getElement("undo").disabled = !hasHistory || isPractice || isRevision || queue.isSuspended;
    getElement("hint").textContent = getHint(state, board.element);
    getElement("instructions").hidden = isPractice;
    getElement("practice-prompt").hidden =
      !question || !stats || hasHistory || isPractice || Boolean(preferences.get("practised"));
    getElement("mode-banner").hidden = !isPractice && !isRevision;
    getElement("mode-exit").textContent = isPractice ? "Leave the practice" : "Leave it as it was";
    updateText(
      getElement("mode-text"),
      isPractice ? getPracticeInstruction(ordering, state.pendingAliases) : isRevision ? REVISION_MESSAGE : "",
    );
    getElement("mode-label").textContent = isPractice ? "Practice, with made-up patients" : "Revising";
  }

  function startPractice() {
    getElement("help").close();
    preferences.set("practised", true);
    queue.prependQuestion(createPracticeQuestion());
  }

  const clickHandlers = {
    submit: () => actions.submitAnswer(),
    "rank-remaining": () => state.setOrdering(rankRemainingLast(state.ordering, state.aliases)),
    clear: () => state.setOrdering(EMPTY_ORDERING),
    undo: () => actions.undoSubmission().catch(showError),
    skip: () => {
      skipDialog.querySelector("form").reset();
      skipDialog.showModal();
    },
    "mode-exit": () => actions.closeQuestion(state.question.id),
    "show-help": () => getElement("help").showModal(),
    "practice-prompt": startPractice,
    "start-practice": startPractice,
  };
  for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);

  skipDialog.addEventListener("submit", ({ submitter }) => {
    actions.skipQuestion(submitter.value || getElement("reason").value.replace(/\s+/g, " ").trim() || null);
  });
  state.addEventListener("beforeopen", () => skipDialog.close()); // so that the skip cannot apply to another question
  for (const source of [state, queue]) source.addEventListener("change", renderControls);
}
