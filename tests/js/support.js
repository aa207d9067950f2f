// Fixtures for the unit tests. `sessionStorage` is Node.js's in-memory implementation of Web Storage.

import { ApiError } from "../../static/js/common/api-error.js";
import { AnswerTimer } from "../../static/js/workspace/state/answer-timer.js";
import { LocalStore } from "../../static/js/workspace/state/local-store.js";
import { Outbox } from "../../static/js/workspace/state/outbox.js";
import { QuestionState } from "../../static/js/workspace/state/question-state.js";
import { SubmissionStore } from "../../static/js/workspace/state/submission-store.js";
import { WorkspaceClient } from "../../static/js/workspace/sync/workspace-client.js";

export const NAMESPACE = { account: 7, cohort: "c1" };
export const PROPERTY_OPTIONS = { seed: 0, numRuns: 500 };
export const STATS = { account: NAMESPACE.account, data_version: 1 };

/** Returns the workspace's stores and question state, on empty storage and with a stopped clock. */
export function createStores() {
  sessionStorage.clear();
  const drafts = new LocalStore(sessionStorage, NAMESPACE, "draft");
  const timer = new AnswerTimer(
    () => true,
    () => 0,
  );
  return {
    drafts,
    timer,
    state: new QuestionState(drafts, timer),
    outbox: new Outbox(sessionStorage, NAMESPACE),
    submissions: new SubmissionStore(sessionStorage, NAMESPACE),
  };
}

/** Returns a question about the patient "Q", with one feature. */
export function createQuestion(id, aliases = ["A", "B", "C"]) {
  const createCard = (alias) => ({ alias, values: [50], codes: { present: [], count: 0 }, scans: [] });
  return {
    id,
    data_version: 1,
    findings: [{ label: "age" }],
    codes: [],
    patient: createCard("Q"),
    neighbors: aliases.map(createCard),
  };
}

/** Returns the error for a problem document from Nearkin. */
export const createProblem = (status) => new ApiError(status, `Problem ${status}`, true);

/**
 * Returns a client, and the list of its requests as "METHOD /path". `handlers` maps a pattern of requests to a function
 * that returns the response body, or an error to throw.
 */
export function createClient(handlers) {
  const requests = [];
  async function callApi(method, path, body) {
    const request = `${method} ${path}`;
    requests.push(request);
    const [, handleRequest] = Object.entries({ tally: () => STATS, ...handlers }).find(([pattern]) =>
      request.match(pattern),
    );
    const response = handleRequest(body, path);
    if (response instanceof Error) throw response;
    return response;
  }
  return { client: new WorkspaceClient(callApi, NAMESPACE), requests };
}
