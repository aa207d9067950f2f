// Measures the time spent on a question, excluding the time during which the tab is hidden or the user is idle.

const MAX_IDLE_SECONDS = 120; // counted for one interval without an input event
const MAX_ANSWER_SECONDS = 86_400; // the largest duration that is reported

export class AnswerTimer {
  #isVisible;
  #getTimeMs;
  #elapsedSeconds = 0;
  #lastActivityMs;
  #wasVisible;

  /** `isVisible()` returns whether the tab is visible. `getTimeMs()` returns a monotonic time. */
  constructor(isVisible, getTimeMs = () => performance.now()) {
    this.#isVisible = isVisible;
    this.#getTimeMs = getTimeMs;
    this.recordActivity();
  }

  /** Adds the interval since the previous call. Call it on every input event and visibility change. */
  recordActivity() {
    const timeMs = this.#getTimeMs();
    if (this.#wasVisible) this.#elapsedSeconds += Math.min((timeMs - this.#lastActivityMs) / 1000, MAX_IDLE_SECONDS);
    this.#lastActivityMs = timeMs;
    this.#wasVisible = this.#isVisible();
  }

  setElapsedSeconds(seconds) {
    this.recordActivity();
    this.#elapsedSeconds = seconds;
  }

  /** Returns the elapsed seconds, rounded to one decimal. */
  getElapsedSeconds() {
    this.recordActivity();
    return Math.min(Math.round(this.#elapsedSeconds * 10) / 10, MAX_ANSWER_SECONDS);
  }
}
