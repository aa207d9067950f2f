// The error of a failed REST request.

/**
 * `status` is 0 if no usable response arrived. `isProblem` is true for Nearkin's problem document, false for a proxy's
 * error.
 */
export class ApiError extends Error {
  constructor(status, detail, isProblem = false) {
    super(detail);
    this.status = status;
    this.isProblem = isProblem;
  }
}

/** Returns whether `error` is a problem document from Nearkin with one of `statuses`. */
export const hasProblemStatus = (error, ...statuses) => Boolean(error?.isProblem) && statuses.includes(error.status);
