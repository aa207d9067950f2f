// Loads and saves the editor's plan, merging in changes that were stored after it was loaded.

import { callApiWithEtag } from "../../common/api.js";
import { retryIfStale } from "../../common/conditional-requests.js";
import { describeConflicts } from "../../common/merge.js";
import { mergePlans, snapshotPlan } from "./merge.js";

/** Returns `{ loadPlan, rebasePlan, savePlan }` for `editor`. */
export function createPlanStore(cohortPath, editor) {
  let snapshot, etag;

  async function loadPlan() {
    const response = await callApiWithEtag("GET", `${cohortPath}/preview`);
    editor.showPreview(response.data);
    [snapshot, etag] = [snapshotPlan(editor.plan), response.etag];
  }

  /** Applies the unsaved edits to the stored plan. `erasedIds` are removed from the filters. */
  async function rebasePlan(erasedIds = []) {
    if (!snapshot) return loadPlan();
    const response = await callApiWithEtag("GET", `${cohortPath}/plan`);
    const result = mergePlans(snapshot, editor.plan, response.data);
    for (const filter of result.draft.filters) {
      if (filter.column === result.draft.id_column)
        filter.values = filter.values.filter((value) => !erasedIds.includes(value));
    }
    [snapshot, etag] = [result.snapshot, response.etag];
    editor.replacePlan(result.draft);
    return result;
  }

  async function writePlan() {
    const sentSnapshot = snapshotPlan(editor.plan);
    const response = await callApiWithEtag("PUT", `${cohortPath}/plan`, sentSnapshot.plan, etag);
    [snapshot, etag] = [sentSnapshot, response.etag];
    return response.data;
  }

  async function requireUnchangedPlan() {
    const { changedFields, conflicts } = await rebasePlan();
    if (!changedFields.length) return; // only the rows changed
    const conflictNote = conflicts.length
      ? ` Your edits would replace these values: ${describeConflicts(conflicts)}`
      : "";
    throw new Error(
      `Nothing was saved, because the plan was changed elsewhere (${changedFields.join(", ").replaceAll("_", " ")}). ` +
        `This page now shows those changes together with yours.${conflictNote} Check them, then save again.`,
    );
  }

  return { loadPlan, rebasePlan, savePlan: () => retryIfStale(writePlan, requireUnchangedPlan) };
}
