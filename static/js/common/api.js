// REST requests, authenticated by the browser's session.

import { ApiError } from "./api-error.js";

const readMetaTag = (name) => document.querySelector(`meta[name="${name}"]`).content;

/** Returns `path` with the prefix at which the application is served. */
export const buildUrl = (path) => readMetaTag("root") + path;

/** Returns the header that carries the page's CSRF token. */
export const getCsrfHeader = () => ({ "X-CSRF-Token": readMetaTag("csrf-token") });

function throwNetworkError() {
  throw new ApiError(0, "The server cannot be reached. Check the connection and try again.");
}

/**
 * Resolves to the response body, or to null for 204. Sends FormData as multipart and any other `body` as JSON. Only
 * `signal` limits the duration.
 */
export async function callApi(method, path, body, { signal } = {}) {
  return (await callApiWithEtag(method, path, body, null, signal)).data;
}

/** As `callApi`, with `etag`, if any, sent as If-Match. Resolves to `{ data, etag }`. */
export async function callApiWithEtag(method, path, body, etag, signal) {
  const headers = { ...getCsrfHeader(), ...(etag && { "If-Match": etag }) };
  if (body !== undefined && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(buildUrl(`/api/v1${path}`), { method, headers, body, signal }).catch(throwNetworkError);
  if (response.ok) {
    const data = response.status === 204 ? null : await response.json().catch(throwNetworkError);
    return { data, etag: response.headers.get("ETag") };
  }
  const problem = await response.json().catch(() => null);
  const hasDetail = typeof problem?.detail === "string";
  const isProblem =
    hasDetail &&
    problem.status === response.status &&
    response.headers.get("Content-Type") === "application/problem+json";
  throw new ApiError(
    response.status,
    hasDetail ? problem.detail : `The server answered ${response.status}.`,
    isProblem,
  );
}
