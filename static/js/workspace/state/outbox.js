// The answers, skips and undos that the server has not acknowledged, by question id. Only the latest is kept for each
// question, and each is idempotent. An entry is stored as `{ kind: "answer" | "skip" | "undo", alias, tiers, seconds,
// data_version, reason, replaces, at, refusal }`, where `at` is a timestamp in milliseconds, and `refusal` is the `{
// status, detail }` of the server's rejection, if any.

import { LocalStore } from "./local-store.js";

export class Outbox extends LocalStore {
  constructor(storage, namespace) {
    super(storage, namespace, "outbox");
  }

  /** Returns all entries, oldest first, each with its question's `id`. */
  listEntries() {
    return this.listIds()
      .map((id) => ({ id, ...this.get(id) }))
      .sort((a, b) => a.at - b.at);
  }

  /** Returns the entries that remain to be sent, oldest first. */
  listUnsent() {
    return this.listEntries().filter(({ refusal }) => !refusal);
  }

  /** Returns the entries that the server rejected, oldest first. */
  listRejected() {
    return this.listEntries().filter(({ refusal }) => refusal);
  }

  /** Replaces the entry of question `id`. `at` strictly increases, so that it identifies the entry. */
  enqueueEntry(id, entry) {
    this.set(id, { ...entry, at: Math.max(Date.now(), (this.get(id)?.at ?? 0) + 1) });
  }

  /** Marks a rejected entry as unsent, and applies `changes` to it. */
  retryEntry({ id, refusal: _, ...entry }, changes = {}) {
    this.set(id, { ...entry, ...changes });
  }

  /** Deletes a sent entry, or stores its `rejection`. Does nothing if the entry was replaced during the request. */
  resolveEntry(entry, rejection) {
    if (this.get(entry.id)?.at !== entry.at) return;
    const isObsolete = rejection?.status === 404 && entry.kind !== "answer"; // a deleted question needs no skip or undo
    if (rejection && !isObsolete) this.set(entry.id, { ...entry, refusal: rejection });
    else this.delete(entry.id);
  }
}
