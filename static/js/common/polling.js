// Polling of background jobs and of derived results.

import { callApi } from "./api.js";

const JOB_POLL_INTERVAL_MS = 400; // between requests for a job's progress
const JOB_RETRY_DELAY_MS = 2000; // after such a request fails
const RESULT_POLL_INTERVAL_MS = 3000; // between checks of whether a displayed result is outdated

/** Resolves after `durationMs`. */
export const waitMs = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

/**
 * Resolves to the first response from `path` without `progress`. Retries on network errors, 429 and 5xx; throws on
 * other errors.
 */
export async function waitForJob(path, onProgress = () => {}) {
  for (;;) {
    const status = await callApi("GET", path).catch((error) => {
      if (error.status >= 400 && error.status < 429) throw error;
    });
    if (status && !status.progress) return status;
    if (status) onProgress(status.progress);
    await waitMs(status ? JOB_POLL_INTERVAL_MS : JOB_RETRY_DELAY_MS);
  }
}

/** Updates the markup of the template macro `render_progress_bar` inside `panel`. */
export function renderProgress(panel, { stage, done }) {
  panel.querySelector("progress").value = done;
  panel.querySelector("[role=status]").textContent = `${stage}…`;
}

/** Renders the job's progress, or a request's error, in `panel`. Resolves after calling `onDone` when the job ends. */
export function trackJob(panel, path, onDone) {
  const showError = (error) => (panel.querySelector("[role=status]").textContent = error.message);
  return waitForJob(path, (progress) => renderProgress(panel, progress)).then(onDone, showError);
}

/**
 * Calls `checkResult` periodically while the tab is visible, and reloads the page when it resolves to true.
 * Stops when it rejects with 401, 403 or 404, and ignores other errors.
 */
export async function pollResult(checkResult) {
  for (;;) {
    await waitMs(RESULT_POLL_INTERVAL_MS);
    try {
      if (!document.hidden && (await checkResult())) return location.reload();
    } catch (error) {
      if ([401, 403, 404].includes(error.status)) return;
    }
  }
}

/**
 * Reveals `notice` when the result at `path` becomes outdated, without a reload that would discard form input.
 * Reloads the page when the result is up to date again, since it may then have been replaced.
 */
export function trackOutdatedResult(notice, path) {
  pollResult(async () => {
    const { outdated: isOutdated, progress } = await callApi("GET", path);
    if (isOutdated) notice.hidden = false;
    return !isOutdated && !progress && !notice.hidden;
  });
}
