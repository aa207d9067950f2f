// The dialog that lists the account's answers and skips, for revision.

import { createElement, getElement } from "../../common/dom.js";
import { formatDuration } from "../../common/format.js";
import { runFormAction } from "../../common/forms.js";

function createListItem(
  { patient, tiers, seconds, skip_reason: reason, closed_at: closedAt, in_use: isInUse },
  onRevise,
) {
  const answerText = tiers
    ? tiers.map((tier) => tier.join(" = ")).join("  ›  ")
    : `Skipped${reason ? `: ${reason}` : ""}`;
  const timestamp = new Date(closedAt).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const metadata = tiers ? `${timestamp} · ${formatDuration(seconds)}` : timestamp;
  const badge = tiers && isInUse === false && createElement("span", { class: "badge warning" }, "Stored, not in use");
  const buttonLabel = tiers ? "Revise" : "Answer";
  return createElement(
    "li",
    {},
    createElement(
      "div",
      {},
      createElement("b", {}, patient),
      " ",
      createElement("small", {}, metadata),
      " ",
      badge,
      createElement("p", {}, answerText),
    ),
    createElement("button", { "aria-label": `${buttonLabel} ${patient}`, onclick: onRevise }, buttonLabel),
  );
}

/** Binds the dialog to its button, and reloads it when `queue` invalidates patient data. */
export function initHistoryDialog({ queue, client, actions }) {
  const [dialog, list, emptyNote, moreButton] = ["history", "history-list", "history-empty", "history-more"].map(
    getElement,
  );
  let generation = 0; // incremented when the list is cleared, so that an earlier response is discarded

  function clearList() {
    generation++;
    list.replaceChildren();
    emptyNote.hidden = moreButton.hidden = true;
  }

  const reviseItem = (item) => runFormAction(dialog, () => actions.reviseSubmission(item).then(() => dialog.close()));

  async function loadNextPage() {
    const [requestGeneration, offset] = [generation, list.children.length];
    const { questions: items, more: hasMore } = await client.fetchHistory(offset);
    if (requestGeneration !== generation || offset !== list.children.length) return;
    list.append(...items.map((item) => createListItem(item, () => reviseItem(item))));
    emptyNote.hidden = list.children.length > 0;
    moreButton.hidden = !hasMore;
  }

  getElement("show-history").addEventListener("click", () => {
    clearList();
    dialog.showModal();
    runFormAction(dialog, () => queue.syncWithServer().then(loadNextPage));
  });
  moreButton.addEventListener("click", () => runFormAction(dialog, loadNextPage));
  queue.addEventListener("invalidate", () => {
    clearList();
    if (dialog.open) runFormAction(dialog, loadNextPage);
  });
}
