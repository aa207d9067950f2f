// A card's rank as text.

import { isRanked, isTied } from "../../state/ordering.js";

/** Returns the rank in words, such as "tied at rank 2" or "not ranked". */
export function formatRank(ordering, alias) {
  if (isRanked(ordering, alias)) return `${isTied(ordering, alias) ? "tied at " : ""}rank ${ordering.ranks[alias]}`;
  return ordering.unjudged.includes(alias) ? "can't judge" : "not ranked";
}

/** Returns the text of the rank badge, such as "2=", "?" or "". */
export function formatRankBadge(ordering, alias) {
  return ordering.unjudged.includes(alias)
    ? "?"
    : `${ordering.ranks[alias] ?? ""}${isTied(ordering, alias) ? "=" : ""}`;
}
