// The save status, and the notices about rejected answers and connection errors.

import { hasProblemStatus } from "../../common/api-error.js";
import { createElement, getElement } from "../../common/dom.js";
import { formatCount } from "../../common/format.js";

const createButton = (label, onclick) => createElement("button", { onclick }, label);
const createNotice = (text, ...buttons) =>
  createElement("div", { class: "notice warning row" }, createElement("span", {}, text), buttons);

/** Displays `message` until the user dismisses it. */
export function showError({ message }) {
  const notice = createNotice(
    message,
    createButton("Dismiss", () => notice.remove()),
  );
  notice.toggleAttribute("data-dismissible");
  getElement("notices").append(notice);
}

/** Returns null for a 409, which the empty state explains. */
function createSyncErrorNotice(error, unsentCount) {
  const retention = unsentCount
    ? `${formatCount(unsentCount, "answer")} will wait in this browser`
    : "Your ordering is kept";
  if (error.status === 401 || hasProblemStatus(error, 403)) {
    return createNotice(
      `Your sign-in has ended. ${retention} until you sign in again.`,
      createButton("Sign in again", () => location.reload()),
    );
  }
  if (error.status === 0) return createNotice(`The connection is lost. ${retention} until it is back.`);
  return hasProblemStatus(error, 409) ? null : createNotice(`${error.message} ${retention}.`);
}

function createRejectionNotice(entry, outbox, queue) {
  const { id, alias, refusal: rejection } = entry;
  const createSyncButton = (label, updateOutbox) =>
    createButton(label, () => {
      updateOutbox();
      queue.syncWithServer();
    });
  const createDiscardButton = (label) => createSyncButton(label, () => outbox.delete(id));
  const createRetryButton = (label, changes) => createSyncButton(label, () => outbox.retryEntry(entry, changes));
  if (rejection.status === 404)
    return createNotice(
      "An answer was not saved, because its patient is no longer in the cohort.",
      createDiscardButton("Dismiss"),
    );
  if (rejection.status !== 409)
    return createNotice(
      `Your answer about ${alias} was not saved. ${rejection.detail}`,
      createRetryButton("Try again"),
      createDiscardButton("Discard it"),
    );
  return createNotice(
    `You had already answered differently about ${alias}, in another window.`,
    createRetryButton("Use this one", { replaces: true }),
    createDiscardButton("Keep the earlier one"),
  );
}

/** Renders the save status and the notices whenever `queue` changes. */
export function initNotices({ queue, outbox }) {
  const container = getElement("notices");
  let previousRenderKey;

  queue.addEventListener("change", () => {
    const { error } = queue;
    const [unsentCount, rejectedEntries] = [outbox.listUnsent().length, outbox.listRejected()];
    const statuses = [
      rejectedEntries.length && `${rejectedEntries.length} not saved`,
      unsentCount && (error ? `${unsentCount} to send` : "Saving…"),
    ];
    getElement("save-status").textContent = statuses.filter(Boolean).join(", ") || "All saved";

    const renderKey = JSON.stringify([error?.status, error && unsentCount, rejectedEntries]);
    if (renderKey === previousRenderKey) return; // a screen reader would announce an unchanged alert again
    previousRenderKey = renderKey;
    const notices = [
      ...rejectedEntries.map((entry) => createRejectionNotice(entry, outbox, queue)),
      error && createSyncErrorNotice(error, unsentCount),
    ];
    container.replaceChildren(...notices.filter(Boolean), ...container.querySelectorAll("[data-dismissible]"));
  });
}
