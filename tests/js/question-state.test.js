import assert from "node:assert/strict";
import { test } from "node:test";
import { AnswerTimer } from "../../static/js/workspace/state/answer-timer.js";
import { EMPTY_ORDERING, fromTiers } from "../../static/js/workspace/state/ordering.js";
import { findChangedAliases } from "../../static/js/workspace/state/question-diff.js";
import { createQuestion, createStores } from "./support.js";

const ORDERING = fromTiers([["A"], ["B"]]);

function openRankedQuestion() {
  const stores = createStores();
  stores.state.openQuestion(createQuestion("q1"));
  stores.state.setOrdering(ORDERING);
  return stores;
}

test("a draft is stored in the released format, and restored with its question", () => {
  const { state, drafts, timer } = openRankedQuestion();
  timer.setElapsedSeconds(12);
  state.openQuestion(createQuestion("q2"));
  assert.deepEqual(state.draft, { ordering: EMPTY_ORDERING, seconds: 0, replaces: false, data_version: 1 });
  assert.deepEqual(drafts.get("q1"), { ordering: ORDERING, seconds: 12, replaces: false, data_version: 1 });
  state.openQuestion(createQuestion("q1", ["B", "C"]));
  assert.deepEqual([state.ordering.ranks, state.draft.seconds], [{ B: 2 }, 12]);
});

test("a draft without a data version is stale", () => {
  const { state, drafts } = createStores();
  drafts.set("q1", { ordering: ORDERING, seconds: 4, replaces: false });
  state.openQuestion(createQuestion("q1"));
  assert.equal(state.isStale, true);
});

test("a practice question stores no draft", () => {
  const { state, drafts } = createStores();
  state.openQuestion({ ...createQuestion("practice"), isPractice: true });
  state.setOrdering(ORDERING);
  assert.deepEqual(drafts.listIds(), []);
});

test("discardDraft closes the question without saving it again", () => {
  const { state, drafts } = openRankedQuestion();
  state.discardDraft("q1");
  assert.deepEqual([state.question, drafts.listIds()], [null, []]);
});

for (const [changedAliases, expectedVersion] of [
  [[], 2],
  [["C"], 2],
  [["A"], 1],
  [["Q"], 1],
  [null, 1],
]) {
  test(`the draft has data version ${expectedVersion} after changes of ${JSON.stringify(changedAliases)}`, () => {
    const { state, drafts } = openRankedQuestion();
    state.question.data_version = 2;
    state.updateQuestion(1, changedAliases);
    assert.deepEqual([drafts.get("q1").data_version, state.isStale], [expectedVersion, expectedVersion === 1]);
    state.confirmValues();
    assert.deepEqual([drafts.get("q1").data_version, state.isStale], [2, false]);
  });
}

test("another tab's draft is applied without being written back", () => {
  const { state, drafts } = openRankedQuestion();
  const draft = { ordering: fromTiers([["C"]]), seconds: 30, replaces: false, data_version: 1 };
  drafts.handleStorageEvent({ key: "nearkin/7/c1/draft/q1", newValue: JSON.stringify(draft) });
  assert.deepEqual([state.draft, drafts.get("q1").ordering], [draft, ORDERING]);
});

test("findChangedAliases lists changed cards, or null if the feature filter differs", () => {
  const [previous, question] = [createQuestion("q1"), { ...createQuestion("q1"), data_version: 2 }];
  question.neighbors[1].values = [51];
  assert.deepEqual(findChangedAliases(previous, question), ["B"]);
  assert.equal(findChangedAliases(previous, { ...question, featureFilter: { search: "age" } }), null);
});

test("the timer excludes hidden time, and caps an idle interval at 120 seconds", () => {
  let [timeMs, isVisible] = [0, true];
  const timer = new AnswerTimer(
    () => isVisible,
    () => timeMs,
  );
  for (const [seconds, isVisibleAfterwards] of [
    [5, false],
    [50, true],
    [1000, true],
  ]) {
    timeMs += seconds * 1000;
    isVisible = isVisibleAfterwards;
    timer.recordActivity();
  }
  assert.equal(timer.getElapsedSeconds(), 125);
});
