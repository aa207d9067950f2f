// Submitting, skipping, undoing and revising. Each action updates the outbox, the drafts and the question queue.

import { hasProblemStatus } from "../../common/api-error.js";
import { toTiers } from "../state/ordering.js";

const MAX_UNDO_STACK_SIZE = 20; // submissions; earlier ones are undone from the server's history

/** Returns the actions. `confirmAction(message)` returns whether the user agrees. */
export function createAnswerActions({ state, queue, client, outbox, drafts, submissions, confirmAction }) {
  let undoStack = []; // this tab's `{ id, question }`, latest last; `question` is deleted when it may be outdated

  /** Enqueues `decision`, which replaces the submission `original` if there is one. */
  function enqueueSubmission({ id, patient }, { decision, draft, original }) {
    const { seconds, data_version, replaces } = draft;
    outbox.enqueueEntry(id, { ...decision, seconds, data_version, replaces, alias: patient.alias });
    submissions.recordSubmission(id, { decision, draft, original });
  }

  function submitDecision(decision) {
    const { question, draft } = state;
    enqueueSubmission(question, { decision, draft, original: question.original });
    undoStack = [...undoStack.filter(({ id }) => id !== question.id), { id: question.id, question }].slice(
      -MAX_UNDO_STACK_SIZE,
    );
    closeQuestion(question.id);
  }

  function closeQuestion(id) {
    state.discardDraft(id);
    queue.removeQuestion(id);
    queue.syncWithServer();
  }

  function submitAnswer() {
    if (state.question.isPractice) closeQuestion(state.question.id);
    else submitDecision({ kind: "answer", tiers: toTiers(state.ordering) });
  }

  function skipQuestion(reason) {
    const { original, patient } = state.question;
    if (
      original?.decision.kind === "answer" &&
      !confirmAction(`Delete your earlier answer about ${patient.alias}, and skip the question?`)
    )
      return;
    submitDecision({ kind: "skip", reason });
  }

  /** Displays `question` with `draft`. An `original` submission remains in effect until another is submitted. */
  function reopenQuestion(question, draft, original) {
    state.openQuestion(null);
    drafts.set(question.id, { ...draft, replaces: true });
    queue.prependQuestion({ ...question, original });
    queue.syncWithServer();
  }

  /** Restores the server's state before a submission: the submission that it replaced, or an open question. */
  function revertSubmission(question, { draft, original }) {
    if (original) enqueueSubmission(question, { ...original, draft: { ...original.draft, replaces: true } });
    else {
      outbox.enqueueEntry(question.id, { kind: "undo", alias: question.patient.alias });
      submissions.delete(question.id);
    }
    reopenQuestion(question, draft, original);
  }

  /** Fetches the question first, so that an answer is not retracted if it cannot be displayed again. */
  async function undoSubmission() {
    const stackTop = undoStack.at(-1);
    const submission = stackTop && submissions.get(stackTop.id);
    if (!submission) {
      undoStack.pop();
      return undoFromHistory();
    }
    const question =
      stackTop.question ??
      (await queue.fetchQuestion(stackTop.id).catch((error) => {
        if (hasProblemStatus(error, 404)) undoStack = undoStack.filter((item) => item !== stackTop);
        throw error;
      }));
    if (undoStack.at(-1) !== stackTop) return; // undone or superseded during the request
    undoStack.pop();
    revertSubmission(question, submission);
  }

  async function undoFromHistory() {
    await queue.syncWithServer();
    const [historyItem] = (await client.fetchHistory()).questions;
    if (!historyItem) return;
    const question = await queue.fetchQuestion(historyItem.id);
    const submission = submissions.getSubmission(historyItem, question);
    // An answer from another browser may have been a revision, whose original cannot be restored.
    const message = `Take back your answer about ${historyItem.patient}? It counts again only if you submit it again.`;
    if (!historyItem.tiers || submission.isLocal || confirmAction(message)) revertSubmission(question, submission);
  }

  async function reviseSubmission(historyItem) {
    const question = await queue.fetchQuestion(historyItem.id);
    const submission = submissions.getSubmission(historyItem, question);
    reopenQuestion(question, submission.draft, submission);
  }

  queue.addEventListener("invalidate", () => {
    for (const item of undoStack) delete item.question;
  });
  outbox.addChangeListener((id, entry) => {
    if (entry && !entry.refusal && entry.kind !== "undo") closeQuestion(id); // another tab answered or skipped it
  });

  return {
    submitAnswer,
    skipQuestion,
    undoSubmission,
    reviseSubmission,
    closeQuestion,
    canUndo: () => undoStack.length > 0,
  };
}
