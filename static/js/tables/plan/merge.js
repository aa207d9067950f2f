// Three-way merge of plans.

import { isEqual, mergeChanges } from "../../common/merge.js";
import { PlanDraft } from "./draft.js";

const mapValues = (object, transform) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));

/** A filter's key is its column, and its index among that column's filters. */
function listFilterKeys(filters) {
  return filters.map(
    ({ column }, index) =>
      `${column} (${filters.slice(0, index + 1).filter((filter) => filter.column === column).length})`,
  );
}

/**
 * Returns a copy of `plan` with explicit defaults, its filters by key, and "" for a level that is merged into unknown.
 */
function normalizePlan(plan, filterKeys, columnNames) {
  const draft = new PlanDraft(structuredClone(plan));
  return {
    ...draft,
    columns: Object.fromEntries(columnNames.map((name) => [name, draft.getColumn(name)])),
    merged: mapValues(draft.merged, (levels) => mapValues(levels, (level) => level ?? "")),
    filters: Object.fromEntries(draft.filters.map((filter, index) => [filterKeys[index], { values: [], ...filter }])),
  };
}

/** Returns the base of a later merge: a copy of `draft`, and the filter objects that the editor continues to mutate. */
export const snapshotPlan = (draft) => ({ plan: structuredClone(draft), editedFilters: [...draft.filters] });

/**
 * Returns the merged `draft`, the `snapshot` for the next merge, the `conflicts`, and the `changedFields` of
 * `remotePlan`.
 */
export function mergePlans({ plan: basePlan, editedFilters }, localPlan, remotePlan) {
  const columnNames = [basePlan, localPlan, remotePlan].flatMap((plan) => Object.keys(plan.columns ?? {}));
  const [baseKeys, remoteKeys] = [basePlan, remotePlan].map((plan) => listFilterKeys(plan.filters ?? []));
  const localKeys = localPlan.filters.map((filter, index) => baseKeys[editedFilters.indexOf(filter)] ?? `new ${index}`);
  const base = normalizePlan(basePlan, baseKeys, columnNames);
  const local = normalizePlan(localPlan, localKeys, columnNames);
  const remote = normalizePlan(remotePlan, remoteKeys, columnNames);
  const changedFields = Object.keys({ ...base, ...remote }).filter((field) => !isEqual(base[field], remote[field]));

  // An edited filter that was removed remotely keeps only the added values: the others may have been erased since.
  for (const key of baseKeys) {
    if (local.filters[key] && !isEqual(local.filters[key], base.filters[key]))
      remote.filters[key] ??= { ...base.filters[key], values: [] };
  }
  const { merged, conflicts } = mergeChanges(base, local, remote);
  const draft = new PlanDraft({
    ...merged,
    merged: mapValues(merged.merged, (levels) => mapValues(levels, (level) => level || null)),
    filters: Object.values(merged.filters),
  });
  return {
    draft,
    snapshot: { plan: remotePlan, editedFilters: remoteKeys.map((key) => merged.filters[key]) },
    conflicts,
    changedFields,
  };
}
