import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import { isEqual, mergeChanges } from "../../static/js/common/merge.js";
import { PlanDraft } from "../../static/js/tables/plan/draft.js";
import { mergePlans, snapshotPlan } from "../../static/js/tables/plan/merge.js";
import { PROPERTY_OPTIONS } from "./support.js";

const createDictionaryArbitrary = (values) => fc.dictionary(fc.constantFrom("a", "b", "constructor"), values);
const scalarArbitrary = fc.constantFrom(null, 0, 1, "", false);
const objectArbitrary = createDictionaryArbitrary(
  fc.oneof(scalarArbitrary, createDictionaryArbitrary(scalarArbitrary)),
);
const ID_FILTER = { column: "id", action: "drop", values: ["P1", "P2"] };

/** Returns the merge of `remotePlan` with `basePlan` after `edit(draft)`. */
function mergeEditedPlan(basePlan, edit, remotePlan) {
  const draft = new PlanDraft(structuredClone(basePlan));
  const snapshot = snapshotPlan(draft);
  edit(draft);
  return mergePlans(snapshot, draft, remotePlan);
}

test("a one-sided or identical change merges without conflict", () => {
  fc.assert(
    fc.property(objectArbitrary, objectArbitrary, (base, changed) => {
      for (const [local, remote] of [
        [changed, base],
        [base, changed],
        [changed, changed],
      ]) {
        const { merged, conflicts } = mergeChanges(base, local, remote);
        assert.ok(isEqual(merged, changed));
        assert.deepEqual(conflicts, []);
      }
    }),
    PROPERTY_OPTIONS,
  );
});

test("a merge without conflicts is symmetric", () => {
  fc.assert(
    fc.property(objectArbitrary, objectArbitrary, objectArbitrary, (base, local, remote) => {
      const [forward, backward] = [mergeChanges(base, local, remote), mergeChanges(base, remote, local)];
      assert.equal(forward.conflicts.length, backward.conflicts.length);
      assert.ok(forward.conflicts.length || isEqual(forward.merged, backward.merged));
    }),
    PROPERTY_OPTIONS,
  );
});

test("an array merge applies the additions and removals of both sides", () => {
  const items = [1, 2, 3, 4];
  const setArbitrary = fc.subarray(items);
  fc.assert(
    fc.property(setArbitrary, setArbitrary, setArbitrary, (base, local, remote) => {
      const expected = items.filter((item) =>
        (local.includes(item) === base.includes(item) ? remote : local).includes(item),
      );
      assert.deepEqual(mergeChanges(base, local, remote).merged.toSorted(), expected);
    }),
    PROPERTY_OPTIONS,
  );
});

test("a conflict uses the local value and reports the remote one", () => {
  assert.deepEqual(mergeChanges({ a: { b: 1 } }, { a: { b: 2 } }, { a: { b: 3, c: 4 } }), {
    merged: { a: { b: 2, c: 4 } },
    conflicts: [{ path: ["a", "b"], remote: 3 }],
  });
});

test("mergePlans combines edits of different fields of one column", () => {
  const { draft, conflicts, changedFields } = mergeEditedPlan(
    {},
    (plan) => plan.updateColumn("constructor", { label: "Maker" }),
    { columns: { constructor: { unit: "kg" } } },
  );
  const { label, unit } = draft.getColumn("constructor");
  assert.deepEqual([label, unit, conflicts, changedFields], ["Maker", "kg", [], ["columns"]]);
});

for (const [remoteFilters, expectedValues] of [
  [[{ ...ID_FILTER, values: ["P2"] }], ["P2", "P3"]],
  [[], ["P3"]],
]) {
  test(`mergePlans does not restore an erased id when the remote plan has ${remoteFilters.length} filters`, () => {
    const { draft } = mergeEditedPlan({ filters: [ID_FILTER] }, (plan) => plan.excludeValue("id", "P3"), {
      filters: remoteFilters,
    });
    assert.deepEqual(draft.filters, [{ ...ID_FILTER, values: expectedValues }]);
  });
}

test("mergePlans preserves a level that is mapped to unknown", () => {
  const { draft } = mergeEditedPlan({}, (plan) => plan.renameLevel("outcome", "lost", ""), {
    merged: { outcome: { dead: "ill" } },
  });
  assert.deepEqual({ ...draft.merged.outcome }, { dead: "ill", lost: null });
});
