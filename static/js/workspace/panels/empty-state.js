// The message that replaces the board when no question is displayed.

import { hasProblemStatus } from "../../common/api-error.js";
import { buildUrl } from "../../common/api.js";
import { createElement, getElement } from "../../common/dom.js";

const createNote = (text) => createElement("p", { class: "muted" }, text);

/** Renders the reason whenever `queue` changes and `state` has no question. */
export function initEmptyState({ state, queue, client }) {
  const container = getElement("empty-state");
  const showMessage = (title, ...children) => container.replaceChildren(createElement("h2", {}, title), ...children);

  async function renderReason() {
    const { error, isExhausted } = queue;
    if (hasProblemStatus(error, 404, 409)) {
      const cohort = await client.sendRequest("GET", client.cohortPath).catch(() => null);
      if (error !== queue.error) return;
      if (!cohort?.progress) return showMessage("No question can be asked", createNote(error.message));
      const progressBar = createElement("progress", {
        value: cohort.progress.done,
        "aria-label": "Progress of the build",
      });
      showMessage("The cohort is being prepared", progressBar, createNote("The question will appear here by itself."));
    } else if (error)
      showMessage(
        "The next question could not be loaded",
        createNote("It will appear here as soon as the server can be reached."),
      );
    else if (isExhausted) {
      const homeLink = createElement("a", { class: "button", href: buildUrl("/") }, "Back to the cohorts");
      showMessage(
        "No question is left for you",
        createNote("If one becomes free, it will appear here by itself. Thank you."),
        homeLink,
      );
    } else container.replaceChildren(createNote("Loading the next question…"));
  }

  queue.addEventListener("change", () => {
    container.hidden = Boolean(state.question);
    if (!state.question) renderReason();
  });
}
