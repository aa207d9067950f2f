// The answer count in the header, and the summary dialog that Finish opens.

import { createElement, getElement, updateText } from "../../common/dom.js";
import { formatCount, formatDuration, formatNumber } from "../../common/format.js";

const PROGRESS_SEGMENT_COUNT = 10; // answers that fill the header's progress indicator once

function renderAnswerCount(answerCount) {
  getElement("answer-count").textContent = `${formatNumber(answerCount)} answered`;
  const filledCount = answerCount && ((answerCount - 1) % PROGRESS_SEGMENT_COUNT) + 1;
  const segments = Array.from({ length: PROGRESS_SEGMENT_COUNT }, (_, index) =>
    createElement("i", { class: index < filledCount && "filled" }),
  );
  getElement("progress-segments").replaceChildren(...segments);
}

function renderSaveSummary(outbox) {
  const [rejectedCount, unsentCount] = [outbox.listRejected().length, outbox.listUnsent().length];
  const warnings = [
    rejectedCount && `${formatCount(rejectedCount, "answer")} could not be saved. Choose Keep going to see why.`,
    unsentCount &&
      `${formatCount(unsentCount, "answer")} not yet sent. Keep this page open, or open it again later in this browser.`,
  ].filter(Boolean);
  getElement("summary-saved").className = warnings.length ? "notice warning" : "notice";
  updateText(getElement("summary-saved"), warnings.join(" ") || "Every answer is saved. You can close this page.");
}

function renderSummaryStats(stats, initialStats) {
  const createStat = (value, label) =>
    createElement(
      "div",
      { class: "panel stat" },
      createElement("strong", {}, value),
      createElement("small", {}, label),
    );
  const computeIncrease = (field) => Math.max(stats[field] - initialStats[field], 0);
  getElement("summary-stats").replaceChildren(
    createStat(`${computeIncrease("answered")}`, `answered just now, in ${formatDuration(computeIncrease("seconds"))}`),
    createStat(formatNumber(stats.answered), `answered in all${stats.skipped ? `, and ${stats.skipped} skipped` : ""}`),
    createStat(stats.median_seconds === null ? "–" : formatDuration(stats.median_seconds), "for your typical answer"),
    createStat(
      formatNumber(stats.patients_compared),
      `of ${formatCount(stats.patients, "patient")} compared, by all doctors`,
    ),
  );
}

/** Renders the counts from `queue.stats`, and pauses `queue` while the summary is open. */
export function initAnswerStats({ state, queue, client, outbox }) {
  const dialog = getElement("summary");
  let initialStats; // from the first successful synchronization

  function renderSummary() {
    if (!dialog.open) return;
    renderSaveSummary(outbox);
    if (initialStats) renderSummaryStats(queue.stats, initialStats);
  }

  getElement("finish").addEventListener("click", async () => {
    state.saveDraft();
    queue.isPaused = true;
    dialog.showModal();
    renderSummary();
    await queue.syncWithServer();
    // If this request fails, the leases expire instead.
    if (queue.isPaused) await client.sendRequest("POST", `${client.cohortPath}/questions/release`).catch(() => {});
  });
  dialog.addEventListener("close", () => {
    queue.isPaused = false;
    queue.questions.splice(1); // the prefetched questions were released, and may be leased to another account
    queue.syncWithServer();
  });
  queue.addEventListener("change", renderSummary);
  queue.addEventListener("settled", () => {
    if (!queue.error && queue.stats) {
      initialStats ??= queue.stats;
      renderAnswerCount(queue.stats.answered);
    }
    renderSummary();
  });
}
