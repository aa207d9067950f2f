// An ordering is an immutable `{ ranks: { alias: rank }, unjudged: [alias] }`, stored in this form in drafts.
// Equal ranks are tied. Ranks typed on the keyboard may leave gaps.

export const EMPTY_ORDERING = { ranks: {}, unjudged: [] };

/** Returns the tiers of tied aliases, most similar first, as the REST API takes them. */
export function toTiers({ ranks }) {
  const distinctRanks = [...new Set(Object.values(ranks))].sort((a, b) => a - b);
  return distinctRanks.map((rank) => Object.keys(ranks).filter((alias) => ranks[alias] === rank));
}

/** Returns the ordering with consecutive ranks for the non-empty `tiers`. */
export function fromTiers(tiers, unjudged = []) {
  const entries = tiers.filter((tier) => tier.length).flatMap((tier, index) => tier.map((alias) => [alias, index + 1]));
  return { ranks: Object.fromEntries(entries), unjudged };
}

/** Returns the ordering restricted to `aliases`. */
export function restrictOrdering({ ranks, unjudged }, aliases) {
  const entries = Object.entries(ranks).filter(([alias]) => aliases.includes(alias));
  return { ranks: Object.fromEntries(entries), unjudged: unjudged.filter((alias) => aliases.includes(alias)) };
}

/** Returns the number of ranked aliases. */
export const countRanked = (ordering) => Object.keys(ordering.ranks).length;

/** Returns whether `alias` has a rank. */
export const isRanked = (ordering, alias) => alias in ordering.ranks;

/** Returns whether another alias has the rank of `alias`. */
export const isTied = (ordering, alias) => toTiers(ordering).some((tier) => tier.length > 1 && tier.includes(alias));

/** Returns whether at least two aliases are ranked, which the server requires of an answer. */
export const isSubmittable = (ordering) => countRanked(ordering) >= 2;

/** Returns the index of the tier of `alias`, or -1 if it is unranked. */
export const findTierIndex = (ordering, alias) => toTiers(ordering).findIndex((tier) => tier.includes(alias));

/** Returns those of `aliases` that are neither ranked nor marked as unjudged. */
export function listPendingAliases(ordering, aliases) {
  return aliases.filter((alias) => !isRanked(ordering, alias) && !ordering.unjudged.includes(alias));
}

/** Returns `aliases` in display order: ranked, pending, then unjudged. */
export function sortAliases(ordering, aliases) {
  return [...toTiers(ordering).flat(), ...listPendingAliases(ordering, aliases), ...ordering.unjudged];
}

const removeAlias = (aliases, alias) => aliases.filter((other) => other !== alias);

/** Returns the ordering with `alias` at `rank`, tied with any alias that already has it. */
export function setRank(ordering, alias, rank) {
  return { ranks: { ...ordering.ranks, [alias]: rank }, unjudged: removeAlias(ordering.unjudged, alias) };
}

/** Returns the ordering with `alias` at the lowest unused rank. */
export function assignNextRank(ordering, alias) {
  let rank = 1;
  while (Object.values(ordering.ranks).includes(rank)) rank++;
  return setRank(ordering, alias, rank);
}

/** Returns the ordering with `alias` pending. If it was ranked, the other ranks are renumbered. */
export function clearRank(ordering, alias) {
  const unjudged = removeAlias(ordering.unjudged, alias);
  if (!isRanked(ordering, alias)) return { ...ordering, unjudged };
  const tiers = toTiers(ordering).map((tier) => removeAlias(tier, alias));
  return fromTiers(tiers, unjudged);
}

/** Returns the ordering with the rank of `alias` cleared if it has one, and the next rank assigned otherwise. */
export const toggleRank = (ordering, alias) =>
  (isRanked(ordering, alias) ? clearRank : assignNextRank)(ordering, alias);

/** Returns the ordering with `alias` marked as unjudged, or pending if it already was. */
export function toggleUnjudged(ordering, alias) {
  const cleared = clearRank(ordering, alias);
  return ordering.unjudged.includes(alias) ? cleared : { ...cleared, unjudged: [...cleared.unjudged, alias] };
}

/** Returns the ordering with `alias` inserted "before", "after" or "with" the tier at `tierIndex`. */
export function insertAlias(ordering, alias, position, tierIndex) {
  const tiers = toTiers(ordering).map((tier) => removeAlias(tier, alias));
  if (position === "with") tiers[tierIndex].push(alias);
  else tiers.splice(position === "before" ? tierIndex : tierIndex + 1, 0, [alias]);
  return fromTiers(tiers, removeAlias(ordering.unjudged, alias));
}

/**
 * Returns the ordering with `alias` untied, or tied with the preceding tier. Returns `ordering` if none precedes it.
 */
export function toggleTie(ordering, alias) {
  const index = findTierIndex(ordering, alias);
  const tiers = toTiers(ordering);
  if (isTied(ordering, alias))
    return insertAlias(ordering, alias, tiers[index][0] === alias ? "before" : "after", index);
  const previousIndex = (index < 0 ? tiers.length : index) - 1;
  return previousIndex < 0 ? ordering : insertAlias(ordering, alias, "with", previousIndex);
}

/** Returns the ordering with `alias` moved one position toward the most similar (`step` -1) or the least (1). */
export function moveAlias(ordering, alias, step) {
  if (!isRanked(ordering, alias)) return step < 0 ? assignNextRank(ordering, alias) : ordering;
  const index = findTierIndex(ordering, alias) + (isTied(ordering, alias) ? 0 : step);
  return insertAlias(ordering, alias, step < 0 ? "before" : "after", Math.max(index, 0));
}

/** Returns the ordering with the pending `aliases` tied in a last tier, or `ordering` if nothing is ranked. */
export function rankRemainingLast(ordering, aliases) {
  const tiers = toTiers(ordering);
  return tiers.length ? fromTiers([...tiers, listPendingAliases(ordering, aliases)], ordering.unjudged) : ordering;
}
