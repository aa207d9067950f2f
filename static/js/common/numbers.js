// Numeric helpers.

/** Returns `value` limited to the range [min, max]. */
export const clampNumber = (value, min, max) => Math.max(min, Math.min(max, value));
