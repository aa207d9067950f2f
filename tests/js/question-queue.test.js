import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { ApiError } from "../../static/js/common/api-error.js";
import { fromTiers } from "../../static/js/workspace/state/ordering.js";
import { createAnswerActions } from "../../static/js/workspace/sync/answer-actions.js";
import { QuestionQueue } from "../../static/js/workspace/sync/question-queue.js";
import { createClient, createProblem, createQuestion, createStores, STATS } from "./support.js";

beforeEach((t) => t.mock.timers.enable({ apis: ["setTimeout"] }));

function createQueue(handlers = {}) {
  const stores = createStores();
  let questionCount = 0;
  const { client, requests } = createClient({ next: () => createQuestion(`q${++questionCount}`), ...handlers });
  return {
    ...stores,
    client,
    requests,
    queue: new QuestionQueue(client, stores.outbox, { everything: false, search: "" }),
  };
}

const listIds = (queue) => queue.questions.map(({ id }) => id);

test("two questions are prefetched, without patient ids", async () => {
  let questionCount = 0;
  const { queue, requests } = createQueue({
    next: () => ({ ...createQuestion(`q${++questionCount}`), patient: { alias: "Q", id: "P001" } }),
  });
  await queue.syncWithServer();
  assert.deepEqual([listIds(queue), queue.questions[0].patient], [["q1", "q2"], { alias: "Q" }]);
  assert.match(requests.at(-1), /holding=q1$/);
});

test("the retry delay grows to 4 seconds, and polling resumes after a success", async (t) => {
  let stats = new ApiError(0, "");
  const { queue } = createQueue({ tally: () => stats });
  const { mock } = t.mock.method(globalThis, "setTimeout");
  for (let attemptCount = 0; attemptCount < 12; attemptCount++) await queue.syncWithServer();
  stats = STATS;
  await queue.syncWithServer();
  const delaysMs = mock.calls.map((call) => Math.round(call.arguments[1]));
  assert.deepEqual(
    [delaysMs.slice(0, 3), delaysMs.slice(-3), queue.error],
    [[390, 507, 659], [4000, 4000, 10_000], null],
  );
  mock.restore();
});

test("the queue is suspended and invalidated while the cohort is unavailable", async () => {
  let stats = STATS;
  const { queue } = createQueue({ tally: () => stats });
  let invalidationCount = 0;
  queue.addEventListener("invalidate", () => invalidationCount++);
  const actual = [];
  for (stats of [STATS, createProblem(409), STATS]) {
    await queue.syncWithServer();
    actual.push([queue.isSuspended, invalidationCount]);
  }
  assert.deepEqual(actual, [
    [false, 0],
    [true, 1],
    [false, 2],
  ]);
});

test("an excluded question can be retained only until the next data version", async () => {
  let dataVersion = 1;
  const { queue } = createQueue({
    tally: () => ({ ...STATS, data_version: dataVersion }),
    "GET /questions/": () => createProblem(409),
  });
  queue.addEventListener("withdraw", (event) => event.preventDefault());
  const actual = [];
  for (dataVersion of [1, 2, 2, 3]) {
    await queue.syncWithServer();
    actual.push(listIds(queue).includes("q1"));
  }
  assert.deepEqual(actual, [true, true, true, false]);
});

test("undo restores the draft offline, and a second submission replaces the first", async () => {
  const workspace = createQueue({ answer: () => new ApiError(0, "") });
  const { queue, state, outbox } = workspace;
  const actions = createAnswerActions(workspace);
  queue.addEventListener(
    "change",
    () => state.question !== queue.questions[0] && state.openQuestion(queue.questions[0] ?? null),
  );
  await queue.syncWithServer();
  const ordering = fromTiers([["B"], ["A"]], ["C"]);
  state.setOrdering(ordering);
  actions.submitAnswer();
  assert.deepEqual([state.question.id, outbox.get("q1").replaces], ["q2", false]);
  await actions.undoSubmission();
  assert.deepEqual([state.question.id, state.ordering, outbox.get("q1").kind], ["q1", ordering, "undo"]);
  actions.submitAnswer();
  await queue.syncWithServer();
  const { at: _, ...entry } = outbox.get("q1");
  assert.deepEqual(entry, {
    kind: "answer",
    tiers: [["B"], ["A"]],
    seconds: 0,
    data_version: 1,
    replaces: true,
    alias: "Q",
  });
});
