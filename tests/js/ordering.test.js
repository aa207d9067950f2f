import assert from "node:assert/strict";
import { test } from "node:test";
import * as fc from "fast-check";
import * as orderings from "../../static/js/workspace/state/ordering.js";
import { PROPERTY_OPTIONS } from "./support.js";

const { EMPTY_ORDERING, fromTiers, toTiers } = orderings;
const ALIASES = ["A", "B", "C", "D", "E"];

const aliasArbitrary = fc.constantFrom(...ALIASES);
const editArbitrary = fc.oneof(
  fc.constantFrom(orderings.toggleRank, orderings.toggleTie, orderings.toggleUnjudged, orderings.clearRank),
  fc.constantFrom(-1, 1).map((step) => (ordering, alias) => orderings.moveAlias(ordering, alias, step)),
  fc.integer({ min: 1, max: 9 }).map((rank) => (ordering, alias) => orderings.setRank(ordering, alias, rank)),
);
const orderingArbitrary = fc
  .array(fc.tuple(editArbitrary, aliasArbitrary), { maxLength: 30, size: "max" })
  .map((edits) => edits.reduce((ordering, [edit, alias]) => edit(ordering, alias), EMPTY_ORDERING));

const sortTiers = (ordering) => toTiers(ordering).map((tier) => tier.toSorted());

test("every alias is displayed exactly once after any edits", () => {
  fc.assert(
    fc.property(orderingArbitrary, (ordering) => {
      assert.deepEqual(orderings.sortAliases(ordering, ALIASES).sort(), ALIASES);
    }),
    PROPERTY_OPTIONS,
  );
});

test("an edit neither mutates its input nor reorders the other aliases", () => {
  fc.assert(
    fc.property(orderingArbitrary, editArbitrary, aliasArbitrary, (ordering, edit, alias) => {
      const copy = structuredClone(ordering);
      const otherAliases = ALIASES.filter((other) => other !== alias);
      const [before, after] = [ordering, edit(ordering, alias)].map((value) =>
        orderings.restrictOrdering(value, otherAliases),
      );
      assert.deepEqual(ordering, copy);
      assert.deepEqual([sortTiers(after), after.unjudged], [sortTiers(before), before.unjudged]);
    }),
    PROPERTY_OPTIONS,
  );
});

test("tiers round-trip through an ordering", () => {
  fc.assert(
    fc.property(orderingArbitrary, (ordering) => {
      assert.deepEqual(toTiers(fromTiers(toTiers(ordering))), toTiers(ordering));
    }),
    PROPERTY_OPTIONS,
  );
});

test("toTiers closes gaps and groups equal ranks", () => {
  assert.deepEqual(toTiers({ ranks: { A: 10, B: 2, C: 2 } }), [["B", "C"], ["A"]]);
});

test("assignNextRank uses the lowest unused rank", () => {
  assert.equal(orderings.assignNextRank({ ranks: { A: 1, B: 3 }, unjudged: [] }, "C").ranks.C, 2);
});

test("toggleTie joins the preceding tier, and a second call reverts it", () => {
  const ordering = fromTiers([["A"], ["B"], ["C"]]);
  const tiedOrdering = orderings.toggleTie(ordering, "B");
  assert.deepEqual(toTiers(tiedOrdering), [["A", "B"], ["C"]]);
  assert.deepEqual(orderings.toggleTie(tiedOrdering, "B"), ordering);
  assert.equal(orderings.toggleTie(ordering, "A"), ordering);
});

test("moveAlias leaves a tie before it passes another tier", () => {
  const untiedOrdering = orderings.moveAlias(fromTiers([["A"], ["B", "C"]]), "C", -1);
  assert.deepEqual(toTiers(untiedOrdering), [["A"], ["C"], ["B"]]);
  assert.deepEqual(toTiers(orderings.moveAlias(untiedOrdering, "C", -1)), [["C"], ["A"], ["B"]]);
});

test("rankRemainingLast omits unjudged aliases, and requires a ranked one", () => {
  assert.deepEqual(toTiers(orderings.rankRemainingLast(fromTiers([["B"]], ["E"]), ALIASES)), [["B"], ["A", "C", "D"]]);
  assert.equal(orderings.rankRemainingLast(EMPTY_ORDERING, ALIASES), EMPTY_ORDERING);
});
