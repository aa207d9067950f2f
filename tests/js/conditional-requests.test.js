import assert from "node:assert/strict";
import { test } from "node:test";
import { retryIfStale } from "../../static/js/common/conditional-requests.js";
import { createProblem } from "./support.js";

for (const [status, expectedCount] of [
  [412, 3],
  [409, 1],
]) {
  test(`retryIfStale writes ${expectedCount} times on status ${status}`, async (t) => {
    const write = t.mock.fn(() => Promise.reject(createProblem(status)));
    await assert.rejects(retryIfStale(write), { status });
    assert.equal(write.mock.callCount(), expectedCount);
  });
}

test("retryIfStale stops when reconcile throws", async (t) => {
  const write = t.mock.fn(() => Promise.reject(createProblem(412)));
  await assert.rejects(
    retryIfStale(write, () => Promise.reject(new Error("Conflict"))),
    { message: "Conflict" },
  );
  assert.equal(write.mock.callCount(), 1);
});
