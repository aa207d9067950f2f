// Conditional requests (If-Match), so that a page never overwrites a change that it has not displayed.

import { callApiWithEtag } from "./api.js";

const MAX_WRITE_ATTEMPTS = 3; // of a write that fails with 412, including the first

/**
 * Resolves to the result of `write()`. After a 412 it retries, unless `reconcile()` throws because the user must
 * review.
 */
export async function retryIfStale(write, reconcile = () => {}) {
  for (let attemptCount = 1; ; attemptCount += 1) {
    try {
      return await write();
    } catch (error) {
      if (error.status !== 412 || attemptCount === MAX_WRITE_ATTEMPTS) throw error;
      await reconcile();
    }
  }
}

/** Returns a two-step upload to `path`: a dry run, whose result goes to `onPreview`, and then the conditional write. */
export function createConfirmedUpload(path, onPreview) {
  let pendingUpload = null;

  async function previewUpload(body) {
    const upload = (pendingUpload = { body });
    const { data, etag } = await callApiWithEtag("POST", `${path}?dry_run=true`, body);
    if (upload !== pendingUpload) return; // canceled, or superseded by a later preview
    upload.etag = etag;
    onPreview(data);
  }

  async function applyUpload() {
    const { body, etag } = pendingUpload;
    const { data } = await retryIfStale(
      () => callApiWithEtag("POST", path, body, etag),
      async () => {
        await previewUpload(body);
        throw new Error(
          "Nothing was saved, because the cohort changed after the preview. Check the updated preview, then apply again.",
        );
      },
    );
    return data;
  }

  return { previewUpload, applyUpload, cancelUpload: () => (pendingUpload = null) };
}
