// Synchronizes the page with the server: flushes the outbox, revalidates the loaded questions, then prefetches.
// A failed attempt is retried indefinitely, with exponential backoff.

import { hasProblemStatus } from "../../common/api-error.js";
import { flushOutbox } from "./outbox-sender.js";

const PREFETCH_COUNT = 2; // questions loaded at a time, including the displayed one
const MIN_RETRY_DELAY_MS = 300; // the base of the backoff
const MAX_RETRY_DELAY_MS = 4000; // the cap of the backoff
const BACKOFF_FACTOR = 1.3; // multiplies the retry delay after each failed attempt
const POLL_INTERVAL_MS = 10_000; // between checks for erased or corrected patients, and for released questions

/**
 * Events:
 * - "change": `questions` or `error` may have changed.
 * - "settled": a synchronization has ended.
 * - "invalidate": any patient data that was fetched earlier may be outdated or erased.
 * - "update": `detail.question` was updated in place from `detail.previous`.
 * - "withdraw": `detail.question` is no longer served. It is removed unless the event is canceled.
 * - "error": `detail` is an exception other than an `ApiError`.
 */
export class QuestionQueue extends EventTarget {
  questions = []; // the first is the one to answer
  stats = null; // the latest result of `fetchStats`
  error = null; // of the latest attempt
  featureFilter; // the query parameters `{ everything, search }`, which select the features on the cards
  isExhausted = false; // the server has no further question
  isSuspended = false; // the cohort is unavailable, as after an erasure, so no loaded patient may be displayed
  isPaused = false; // the user has finished, so no question is prefetched
  #client;
  #outbox;
  #activeSync = null;
  #isSyncRequested = false;
  #isRefetchRequested = false;
  #syncTimer;
  #retryDelayMs = MIN_RETRY_DELAY_MS;

  constructor(client, outbox, featureFilter) {
    super();
    this.#client = client;
    this.#outbox = outbox;
    this.featureFilter = featureFilter;
  }

  removeQuestion(id) {
    this.questions = this.questions.filter((question) => question.id !== id);
    this.dispatchEvent(new Event("change"));
  }

  prependQuestion(question) {
    this.questions = [question, ...this.questions.filter(({ id }) => id !== question.id)];
    this.dispatchEvent(new Event("change"));
  }

  /** Resolves to question `id`, with the current feature filter. */
  fetchQuestion(id) {
    return this.#client.fetchQuestion(id, this.featureFilter);
  }

  /** Resolves after an attempt that began after this call. `refetch` also fetches the questions that are up to date. */
  syncWithServer({ refetch = false } = {}) {
    this.#isRefetchRequested ||= refetch;
    this.#isSyncRequested = true;
    return (this.#activeSync ??= this.#runSyncLoop());
  }

  async #runSyncLoop() {
    clearTimeout(this.#syncTimer);
    while (this.#isSyncRequested) {
      this.#isSyncRequested = false;
      try {
        const sendError = await flushOutbox(this.#outbox, this.#client).catch((error) => error);
        if (sendError) {
          this.error = sendError;
          this.dispatchEvent(new Event("change"));
        }
        await this.#revalidateQuestions();
        if (sendError) throw sendError;
        await this.#prefetchQuestions();
        this.error = null;
      } catch (error) {
        if (error.status === undefined) this.dispatchEvent(new CustomEvent("error", { detail: error }));
        this.error = error;
      }
    }
    this.#activeSync = null;
    this.#retryDelayMs = this.error
      ? Math.min(this.#retryDelayMs * BACKOFF_FACTOR, MAX_RETRY_DELAY_MS)
      : MIN_RETRY_DELAY_MS;
    this.#syncTimer = setTimeout(() => this.syncWithServer(), this.error ? this.#retryDelayMs : POLL_INTERVAL_MS);
    this.dispatchEvent(new Event("change"));
    this.dispatchEvent(new Event("settled"));
  }

  async #revalidateQuestions() {
    const previousStats = this.stats;
    try {
      this.stats = await this.#client.fetchStats();
    } catch (error) {
      if (hasProblemStatus(error, 404, 409) && !this.isSuspended) {
        this.isSuspended = true;
        this.dispatchEvent(new Event("invalidate"));
      }
      throw error;
    }
    const { data_version: dataVersion } = this.stats;
    if (previousStats && (this.isSuspended || previousStats.data_version !== dataVersion))
      this.dispatchEvent(new Event("invalidate"));
    const isRefetchRequested = this.#isRefetchRequested;
    this.#isRefetchRequested = false;
    try {
      for (const question of this.questions.filter(({ isPractice }) => !isPractice)) {
        if (isRefetchRequested || (question.excludedAtVersion ?? question.data_version) !== dataVersion)
          await this.#refetchQuestion(question);
      }
    } catch (error) {
      this.#isRefetchRequested ||= isRefetchRequested;
      throw error;
    }
    this.isSuspended = false;
  }

  async #refetchQuestion(question) {
    const { result, rejection } = await this.#client.runQuestionRequest(() => this.fetchQuestion(question.id));
    if (!this.questions.includes(question)) return;
    if (result) {
      const previous = { ...question };
      Object.assign(question, result, { excludedAtVersion: undefined });
      if (JSON.stringify(previous) !== JSON.stringify(question))
        this.dispatchEvent(new CustomEvent("update", { detail: { question, previous } }));
      return;
    }
    // 409 means that a filter excludes the query patient; an answer is still stored. A listener may keep the question,
    // but only until the next data version: its cards cannot be fetched again, so an erasure would go undetected.
    const { data_version: dataVersion } = this.stats;
    const isExcluded = rejection.status === 409;
    const cancelable = isExcluded && (question.excludedAtVersion ?? dataVersion) === dataVersion;
    question.excludedAtVersion = dataVersion;
    if (this.dispatchEvent(new CustomEvent("withdraw", { cancelable, detail: { question, isExcluded } })))
      this.removeQuestion(question.id);
  }

  async #prefetchQuestions() {
    const listHeldIds = () => [...this.questions, ...this.#outbox.listEntries()].map(({ id }) => id);
    while (!this.isPaused && this.questions.length < PREFETCH_COUNT) {
      const question = await this.#client.fetchNextQuestion(listHeldIds(), this.featureFilter);
      this.isExhausted = !question;
      if (!question) return;
      if (!listHeldIds().includes(question.id)) this.questions.push(question);
      this.error = null;
      this.dispatchEvent(new Event("change"));
    }
  }
}
