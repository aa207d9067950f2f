// Delivers the outbox. An entry is deleted only on evidence that Nearkin, and not a proxy, has processed it.

import { ApiError } from "../../common/api-error.js";

/**
 * Sends every unsent entry, oldest first, and resolves when each is acknowledged or rejected. Otherwise it throws the
 * first retryable error: immediately on a network error (status 0), and after trying the other entries on an HTTP
 * error.
 */
export async function flushOutbox(outbox, client) {
  const errors = new Map(); // by question id
  for (let entry; (entry = outbox.listUnsent().find(({ id }) => !errors.has(id)));) {
    try {
      const { rejection } = await client.runQuestionRequest(() =>
        (entry.kind === "answer" ? sendAnswer : sendSkipOrUndo)(client, entry),
      );
      outbox.resolveEntry(entry, rejection);
    } catch (error) {
      if (!error.status) throw error;
      errors.set(entry.id, error);
    }
  }
  if (errors.size) throw errors.values().next().value;
}

async function sendAnswer(client, { id, tiers, seconds, data_version, replaces }) {
  const result = await client.sendRequest(replaces ? "PUT" : "POST", `/questions/${id}/answer`, {
    tiers,
    seconds,
    data_version,
  });
  if (!Number.isInteger(result?.model_version))
    throw new ApiError(0, "The response has no model_version, so it did not come from Nearkin.");
}

/** These requests return an empty 204, which a proxy can also send, so their effect is read back from the history. */
async function sendSkipOrUndo(client, { id, kind, reason, replaces }) {
  if (kind === "undo" || replaces) await client.sendRequest("DELETE", `/questions/${id}/answer`);
  if (kind === "skip") await client.sendRequest("POST", `/questions/${id}/skip`, { reason });
  const historyItem = (await client.fetchHistory()).questions.find((item) => item.id === id);
  const isApplied = kind === "skip" ? historyItem?.tiers === null : !historyItem;
  if (!isApplied)
    throw new ApiError(0, `The history does not reflect the ${kind}, so the response did not come from Nearkin.`);
}
