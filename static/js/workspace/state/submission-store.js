// This browser's submissions, by question id, as `{ decision, draft, original, at }`. They hold what the server does
// not store: the unjudged aliases in `draft`, and the `original` submission that a revision replaced.

import { LocalStore } from "./local-store.js";
import { EMPTY_ORDERING, fromTiers } from "./ordering.js";

const MAX_SUBMISSION_COUNT = 500; // stored per account and cohort; the oldest is evicted

export class SubmissionStore extends LocalStore {
  constructor(storage, namespace) {
    super(storage, namespace, "submission");
  }

  recordSubmission(id, submission) {
    this.set(id, { ...submission, at: Date.now() });
    const ids = this.listIds();
    if (ids.length <= MAX_SUBMISSION_COUNT) return;
    const timestamps = new Map(ids.map((storedId) => [storedId, this.get(storedId).at]));
    this.delete(ids.sort((a, b) => timestamps.get(a) - timestamps.get(b))[0]);
  }

  /**
   * Returns the submission for an item of the server's history: the stored one, with `isLocal`, if its tiers match.
   * Otherwise it is reconstructed, with every alias that the answer omits marked as unjudged.
   */
  getSubmission({ id, tiers, seconds, skip_reason: reason }, question) {
    const aliases = question.neighbors.map((card) => card.alias);
    const serializeTiers = (value) =>
      JSON.stringify(
        value?.map((tier) => aliases.filter((alias) => tier.includes(alias))).filter((tier) => tier.length),
      );
    const stored = this.get(id);
    if (stored && serializeTiers(stored.decision.tiers) === serializeTiers(tiers)) return { ...stored, isLocal: true };
    const omittedAliases = aliases.filter((alias) => !tiers?.flat().includes(alias));
    const ordering = tiers ? fromTiers(tiers, omittedAliases) : EMPTY_ORDERING;
    return {
      decision: tiers?.length ? { kind: "answer", tiers } : { kind: "skip", reason },
      draft: { ordering, seconds: seconds ?? 0 },
    };
  }
}
