// Applies changes of the cohort's data to the displayed question, and notifies the user.

import { getElement, updateText } from "../../common/dom.js";
import { formatCount } from "../../common/format.js";
import { countRanked, EMPTY_ORDERING } from "../state/ordering.js";
import { findChangedAliases } from "../state/question-diff.js";

/** Handles the "update" and "withdraw" events of `queue`. */
export function initDataChanges({ state, queue, drafts, showError }) {
  const confirmButton = getElement("changes-confirm");
  let removal = null; // `{ id, cardCount }` of the latest question that lost cards while displayed

  function renderNotice() {
    const { question, changedAliases, isStale } = state;
    const sentences = [
      question &&
        removal?.id === question.id &&
        `${formatCount(removal.cardCount, "patient")} left the cohort, and this question. Your ordering of the others is kept.`,
      question?.excludedAtVersion &&
        "A filter now excludes this patient. Your answer will be stored, and used if they return.",
      changedAliases.length > 0 &&
        `The values of ${changedAliases.join(", ")} have changed. The cards show the new ones.`,
      isStale && !changedAliases.length && "The data may have changed since you made this ordering.",
      isStale && "Until you confirm your ordering, it counts as given on the earlier values.",
    ];
    const text = sentences.filter(Boolean).join(" ");
    getElement("changes").hidden = !text;
    updateText(getElement("changes-text"), text);
    confirmButton.textContent = isStale ? "Confirm my ordering" : "Dismiss";
    confirmButton.hidden = Boolean(question?.excludedAtVersion) && !isStale;
  }

  queue.addEventListener("update", ({ detail: { question, previous } }) => {
    if (question !== state.question) return;
    const cardCount = previous.neighbors.filter(({ alias }) => !state.aliases.includes(alias)).length;
    if (cardCount) removal = { id: question.id, cardCount };
    state.updateQuestion(previous.data_version, findChangedAliases(previous, question));
  });

  queue.addEventListener("withdraw", (event) => {
    const { question, isExcluded } = event.detail;
    const hasRanks = countRanked(drafts.get(question.id)?.ordering ?? EMPTY_ORDERING) > 0;
    const isDisplayed = question === state.question;
    if (event.cancelable && isDisplayed && hasRanks) {
      event.preventDefault();
      return renderNotice();
    }
    if (!isExcluded) state.discardDraft(question.id);
    const draftNote = isExcluded && hasRanks ? " Your ordering is kept in case they return." : "";
    if (isDisplayed || hasRanks)
      showError({ message: `A question was withdrawn, because its patient left the cohort.${draftNote}` });
  });

  state.addEventListener("change", renderNotice);
  confirmButton.addEventListener("click", () => {
    removal = null;
    state.confirmValues();
  });
}
