// Three-way merge of JSON values. Null and an absent key are equal.

const isObject = (value) => value != null && typeof value === "object" && !Array.isArray(value);
const getOwnProperty = (object, key) => (object != null && Object.hasOwn(object, key) ? object[key] : undefined);
const listKeys = (first, second) => [...new Set([...Object.keys(first), ...Object.keys(second)])];

/** Returns whether two JSON values are deeply equal. */
export function isEqual(first, second) {
  if (Array.isArray(first) && Array.isArray(second))
    return first.length === second.length && first.every((item, index) => isEqual(item, second[index]));
  if (isObject(first) && isObject(second))
    return listKeys(first, second).every((key) => isEqual(getOwnProperty(first, key), getOwnProperty(second, key)));
  return (first ?? null) === (second ?? null);
}

/**
 * Returns `{ merged, conflicts }`, where `merged` is `remote` with the changes from `base` to `local` applied. Arrays
 * are merged as sets of primitives. Where both sides changed a value, `local` wins, and a conflict has its `path` and
 * `remote` value.
 */
export function mergeChanges(base, local, remote) {
  const conflicts = [];

  function mergeValue(path, baseValue, localValue, remoteValue) {
    const values = [baseValue, localValue, remoteValue];
    if (isEqual(localValue, baseValue) || isEqual(localValue, remoteValue)) return remoteValue;
    if (isEqual(remoteValue, baseValue)) return localValue;
    if (isObject(localValue) && isObject(remoteValue)) {
      const entries = listKeys(remoteValue, localValue).map((key) => [
        key,
        mergeValue([...path, key], ...values.map((value) => getOwnProperty(value, key))),
      ]);
      return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
    }
    if (values.every(Array.isArray)) {
      const [baseSet, localSet, remoteSet] = values.map((value) => new Set(value));
      return [...remoteSet.difference(baseSet.difference(localSet)).union(localSet.difference(baseSet))];
    }
    conflicts.push({ path, remote: remoteValue });
    return localValue;
  }

  return { merged: mergeValue([], base, local, remote), conflicts };
}

/** Returns a sentence for each conflict, with its remote value. */
export function describeConflicts(conflicts) {
  const sentences = conflicts.map(
    ({ path, remote }) =>
      `${path.join(" › ").replaceAll("_", " ")} is now ${remote == null || remote === "" ? "empty" : JSON.stringify(remote)}.`,
  );
  return sentences.join(" ");
}

/** Returns the error that a form displays for `conflicts`. */
export function createConflictError(conflicts) {
  return new Error(
    `Nothing was saved, because what you edited was also changed elsewhere: ${describeConflicts(conflicts)} Your entries are kept. Save again to use them instead.`,
  );
}
