import assert from "node:assert/strict";
import { test } from "node:test";
import { LocalStore } from "../../static/js/workspace/state/local-store.js";
import { createQuestion, createStores, NAMESPACE } from "./support.js";

test("items use the released key format", () => {
  const { drafts, outbox, submissions } = createStores();
  for (const store of [drafts, outbox, submissions]) store.set("q1", { seconds: 1 });
  assert.deepEqual(
    { ...sessionStorage },
    {
      "nearkin/7/c1/draft/q1": '{"seconds":1}',
      "nearkin/7/c1/outbox/q1": '{"seconds":1}',
      "nearkin/7/c1/submission/q1": '{"seconds":1}',
    },
  );
});

test("items are isolated by account and cohort", () => {
  createStores().drafts.set("q1", 1);
  for (const changes of [{ account: 70 }, { cohort: "c" }]) {
    const store = new LocalStore(sessionStorage, { ...NAMESPACE, ...changes }, "draft");
    assert.deepEqual([store.get("q1"), store.listIds()], [null, []]);
  }
});

test("change listeners receive only their store's storage events", () => {
  const { outbox } = createStores();
  const changes = [];
  outbox.addChangeListener((id, item) => changes.push([id, item]));
  outbox.handleStorageEvent({ key: "nearkin/7/c1/outbox/q1", newValue: '{"kind":"skip"}' });
  outbox.handleStorageEvent({ key: "nearkin/7/c1/outbox/q1", newValue: null });
  outbox.handleStorageEvent({ key: "nearkin/7/c1/draft/q1", newValue: "1" });
  outbox.handleStorageEvent({ key: null, newValue: null });
  assert.deepEqual(changes, [
    ["q1", { kind: "skip" }],
    ["q1", null],
  ]);
});

test("the submission store evicts its oldest item above 500", (t) => {
  t.mock.timers.enable({ apis: ["Date"] });
  const { submissions } = createStores();
  for (let index = 0; index <= 500; index++) {
    submissions.recordSubmission(`q${index}`, {});
    t.mock.timers.tick(1);
  }
  assert.deepEqual([submissions.listIds().length, submissions.get("q0")], [500, null]);
});

test("getSubmission returns the stored submission only if its tiers match the history", () => {
  const { submissions } = createStores();
  const question = createQuestion("q1");
  submissions.recordSubmission("q1", { decision: { kind: "answer", tiers: [["A"], ["erased"], ["B"]] } });
  assert.equal(submissions.getSubmission({ id: "q1", tiers: [["A"], ["B"]] }, question).isLocal, true);
  assert.deepEqual(submissions.getSubmission({ id: "q1", tiers: [["B"], ["A"]], seconds: 4 }, question), {
    decision: { kind: "answer", tiers: [["B"], ["A"]] },
    draft: { ordering: { ranks: { B: 1, A: 2 }, unjudged: ["C"] }, seconds: 4 },
  });
});
