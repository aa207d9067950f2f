import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { ApiError } from "../../static/js/common/api-error.js";
import { flushOutbox } from "../../static/js/workspace/sync/outbox-sender.js";
import { createClient, createProblem, createStores, PROPERTY_OPTIONS, STATS } from "./support.js";

const ANSWER = { kind: "answer", tiers: [["A"], ["B"]], seconds: 3, data_version: 1 };
const ACKNOWLEDGMENT = { model_version: 5 };

function createOutbox(entries) {
  const { outbox } = createStores();
  Object.entries(entries).forEach(([id, entry], index) => outbox.set(id, { ...entry, at: index }));
  return outbox;
}

const listUnsentIds = (outbox) => outbox.listUnsent().map(({ id }) => id);

test("entries are sent oldest first, with PUT for a replacement", async () => {
  const outbox = createOutbox({ q2: ANSWER, q1: { ...ANSWER, replaces: true } });
  const { client, requests } = createClient({ answer: () => ACKNOWLEDGMENT });
  await flushOutbox(outbox, client);
  assert.deepEqual([requests, outbox.listIds()], [["POST /questions/q2/answer", "PUT /questions/q1/answer"], []]);
});

test("an entry that is replaced during its request is sent too, within the same millisecond", async (t) => {
  t.mock.timers.enable({ apis: ["Date"] });
  const outbox = createOutbox({ q1: ANSWER });
  const sentSeconds = [];
  const { client } = createClient({
    answer({ seconds }) {
      if (sentSeconds.push(seconds) === 1) outbox.enqueueEntry("q1", { ...ANSWER, seconds: 9 });
      return ACKNOWLEDGMENT;
    },
  });
  await flushOutbox(outbox, client);
  assert.deepEqual(sentSeconds, [3, 9]);
});

for (const [status, expectedIds] of [
  [0, ["q1", "q2"]],
  [500, ["q1"]],
]) {
  test(`an error of status ${status} on the first entry leaves ${expectedIds} unsent`, async () => {
    const outbox = createOutbox({ q1: ANSWER, q2: ANSWER });
    const { client } = createClient({ q1: () => new ApiError(status, ""), q2: () => ACKNOWLEDGMENT });
    await assert.rejects(flushOutbox(outbox, client), { status });
    assert.deepEqual(listUnsentIds(outbox), expectedIds);
  });
}

test("a rejection is stored after two attempts, and retryEntry clears it", async () => {
  const outbox = createOutbox({ q1: ANSWER });
  const { client, requests } = createClient({ answer: () => createProblem(409) });
  await flushOutbox(outbox, client);
  assert.equal(requests.filter((request) => request.endsWith("/answer")).length, 2);
  assert.deepEqual(outbox.get("q1").refusal, { status: 409, detail: "Problem 409" });
  outbox.retryEntry(outbox.listRejected()[0], { replaces: true });
  assert.deepEqual(outbox.get("q1"), { ...ANSWER, at: 0, replaces: true });
});

for (const [cause, stats] of [
  ["a rebuild", createProblem(409)],
  ["another account's session", { account: 8 }],
]) {
  test(`a 404 is not a rejection during ${cause}`, async () => {
    const outbox = createOutbox({ q1: ANSWER });
    const { client } = createClient({ answer: () => createProblem(404), tally: () => stats });
    await assert.rejects(flushOutbox(outbox, client), ApiError);
    assert.deepEqual(listUnsentIds(outbox), ["q1"]);
  });
}

test("a deleted question discards its skip and undo, but retains its answer as rejected", async () => {
  const outbox = createOutbox({ q1: { kind: "skip" }, q2: { kind: "undo" }, q3: ANSWER });
  await flushOutbox(outbox, createClient({ "/q\\d": () => createProblem(404) }).client);
  assert.deepEqual([outbox.listIds(), listUnsentIds(outbox)], [["q3"], []]);
});

test("no sequence of network or proxy faults loses an answer, skip or undo", async () => {
  // "deliver" reaches the server, and "drop response" does too. The proxy sends every other response itself.
  const faultArbitrary = fc.constantFrom(
    "deliver",
    "drop response",
    null,
    {},
    ...[0, 404, 422, 502].map((status) => new ApiError(status, "")),
  );
  const entryArbitrary = fc.constantFrom(ANSWER, { kind: "skip" }, { kind: "undo" });
  const property = fc.asyncProperty(
    fc.array(entryArbitrary),
    fc.array(faultArbitrary),
    async (entries, initialFaults) => {
      const faults = [...initialFaults];
      const entriesById = Object.entries(entries).map(([index, entry]) => [`q${index}`, entry]);
      const outbox = createOutbox(Object.fromEntries(entriesById));
      const tiersById = new Map(
        entriesById.filter(([, { kind }]) => kind === "undo").map(([id]) => [id, ANSWER.tiers]),
      );
      const injectFaults = (handleRequest) => (body, path) => {
        const fault = faults.length ? faults.shift() : "deliver";
        if (typeof fault !== "string") return fault;
        const response = handleRequest(path.split("/")[2], body);
        return fault === "deliver" ? response : new ApiError(0, "");
      };
      const { client } = createClient({
        "POST .*/answer": injectFaults((id, { tiers }) => (tiersById.set(id, tiers), ACKNOWLEDGMENT)),
        "POST .*/skip": injectFaults((id) => (tiersById.set(id, null), null)),
        DELETE: injectFaults((id) => (tiersById.delete(id), null)),
        history: injectFaults(() => ({ ...STATS, questions: [...tiersById].map(([id, tiers]) => ({ id, tiers })) })),
      });
      for (let attemptCount = 0; attemptCount <= initialFaults.length; attemptCount++) {
        await flushOutbox(outbox, client).catch((error) => assert.ok(error instanceof ApiError));
      }
      const expected = entriesById
        .filter(([, { kind }]) => kind !== "undo")
        .map(([id, { tiers = null }]) => [id, tiers]);
      assert.deepEqual([tiersById, outbox.listIds()], [new Map(expected), []]);
    },
  );
  await fc.assert(property, PROPERTY_OPTIONS);
});
