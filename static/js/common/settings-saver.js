// Saves a form of cohort settings without reverting changes that were stored after the page was loaded.

import { callApi, callApiWithEtag } from "./api.js";
import { retryIfStale } from "./conditional-requests.js";
import { createConflictError, isEqual, mergeChanges } from "./merge.js";

/**
 * Returns `{ checkConflicts(values), saveSettings(values) }`. `base` has the stored settings, and optionally the
 * cohort's `name`, as of page load. `values` has a subset of its keys.
 */
export function createSettingsSaver(cohortPath, base) {
  let reportedConflicts = [];

  /** Resolves to the body and the ETag of the PATCH. Throws once for each new conflict. */
  async function preparePatch(values) {
    const { data: remote, etag } = await callApiWithEtag("GET", `${cohortPath}/settings`);
    if ("name" in values) remote.name = (await callApi("GET", cohortPath)).name;
    const { merged, conflicts } = mergeChanges(base, { ...base, ...values }, remote);
    if (conflicts.some((conflict) => !reportedConflicts.some((reported) => isEqual(reported, conflict)))) {
      reportedConflicts = conflicts;
      throw createConflictError(conflicts);
    }
    const changedKeys = Object.keys(values).filter((key) => !isEqual(merged[key], remote[key]));
    return { changes: Object.fromEntries(changedKeys.map((key) => [key, merged[key]])), etag };
  }

  async function saveSettings(values) {
    await retryIfStale(async () => {
      const { changes, etag } = await preparePatch(values);
      await callApiWithEtag("PATCH", `${cohortPath}/settings`, changes, etag);
    });
    location.assign(`${location.pathname}?saved=true`);
  }

  return { checkConflicts: preparePatch, saveSettings };
}
