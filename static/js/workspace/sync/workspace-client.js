// The REST requests of one account in one cohort.

import { ApiError, hasProblemStatus } from "../../common/api-error.js";

const INITIAL_TIMEOUT_MS = 10_000; // of a request; it doubles on each expiry, so that a slow server remains usable
const MAX_TIMEOUT_MS = 160_000; // upper bound of the doubled timeout
const REJECTION_STATUSES = [400, 404, 409, 413, 422];

/** Returns `question` without the patient ids that an admin receives. Throws if it is not a question. */
function parseQuestion(question, featureFilter) {
  if (!question?.neighbors) throw new ApiError(0, "The response has no neighbors, so it is not a question.");
  for (const card of [question.patient, ...question.neighbors]) delete card.id;
  return { ...question, featureFilter };
}

export class WorkspaceClient {
  #callApi;
  #accountId;
  #timeoutMs = INITIAL_TIMEOUT_MS;

  /** `callApi` is the function of that name in common/api.js. */
  constructor(callApi, { account, cohort }) {
    this.#callApi = callApi;
    this.#accountId = account;
    this.cohortPath = `/cohorts/${cohort}`;
  }

  /** Resolves to the response body. Rejects with an `ApiError`, of status 0 on a timeout. */
  sendRequest(method, path, body) {
    const signal = AbortSignal.timeout(this.#timeoutMs);
    return this.#callApi(method, path, body, { signal }).catch((error) => {
      if (signal.aborted) this.#timeoutMs = Math.min(this.#timeoutMs * 2, MAX_TIMEOUT_MS);
      throw error;
    });
  }

  /** Resolves to the account's answer counts and the cohort's `data_version`. */
  fetchStats() {
    return this.#fetchAccountResource("tally");
  }

  /** Resolves to a page of the account's answers and skips, latest first. */
  fetchHistory(offset = 0) {
    return this.#fetchAccountResource(`history?offset=${offset}`);
  }

  /** Resolves to question `id`, with the features that `featureFilter` selects. */
  async fetchQuestion(id, featureFilter) {
    return parseQuestion(
      await this.sendRequest("GET", `/questions/${id}?${new URLSearchParams(featureFilter)}`),
      featureFilter,
    );
  }

  /** Resolves to a question that is not among `heldIds`, or to null if none is available. */
  async fetchNextQuestion(heldIds, featureFilter) {
    const query = new URLSearchParams([...Object.entries(featureFilter), ...heldIds.map((id) => ["holding", id])]);
    const question = await this.sendRequest("POST", `${this.cohortPath}/questions/next?${query}`);
    return question ? parseQuestion(question, featureFilter) : null;
  }

  /**
   * Resolves to `{ result }` of `request()`, which concerns one question, or to `{ rejection }` if it is rejected
   * twice. A 404 or 409 may instead concern the cohort (a rebuild, a removed member, another account's session), and be
   * temporary. In that case `fetchStats` fails too, and its error is thrown.
   */
  async runQuestionRequest(request, canRetry = true) {
    try {
      return { result: await request() };
    } catch (error) {
      if (!hasProblemStatus(error, ...REJECTION_STATUSES)) throw error;
      await this.fetchStats();
      return canRetry
        ? this.runQuestionRequest(request, false)
        : { rejection: { status: error.status, detail: error.message } };
    }
  }

  /** Verifies the response's `account`, since another account may have signed in after the page was loaded. */
  async #fetchAccountResource(path) {
    const body = await this.sendRequest("GET", `${this.cohortPath}/questions/${path}`);
    if (!body?.account) throw new ApiError(0, "The response did not come from Nearkin.");
    if (body.account !== this.#accountId)
      throw new ApiError(401, "Somebody else has signed in on this browser. Reload the page.");
    return body;
  }
}
