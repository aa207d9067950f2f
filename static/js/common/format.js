// Formatting of numbers for display.

/** Returns the number with thousands separators. */
export const formatNumber = (number) => number.toLocaleString("en");

/** Returns the count and its noun, such as "1 row" or "1,200 rows". */
export const formatCount = (count, noun, plural = `${noun}s`) =>
  `${formatNumber(count)} ${count === 1 ? noun : plural}`;

/** Returns `fraction` as a whole percentage that is never rounded to 0% or 100%, or "none" for 0. */
export function formatPercent(fraction) {
  if (!fraction) return "none";
  return fraction < 0.01 ? "<1%" : fraction < 1 && fraction > 0.99 ? ">99%" : `${Math.round(fraction * 100)}%`;
}

/** Returns a duration such as "45 s", "12 min" or "2 h 5 min". */
export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
