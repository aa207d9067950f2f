// The displayed question and its draft, which is saved on every edit as `{ ordering, seconds, replaces, data_version
// }`.

import { countRanked, EMPTY_ORDERING, isRanked, listPendingAliases, restrictOrdering } from "./ordering.js";

/**
 * Events:
 * - "beforeopen" and "open": the question is about to be, and has been, replaced by another or by null.
 * - "update": the question's content changed.
 * - "reorder": the ordering was set. `detail.alias` is the edited card, if there is one.
 * - "change": follows "open", "update" and "reorder".
 */
export class QuestionState extends EventTarget {
  question = null;
  ordering = EMPTY_ORDERING;
  isReplacement = false; // whether the submission must replace an answer that the server may hold
  dataVersion; // of the values on which the ordering was made; undefined if unknown
  changedAliases = []; // of the cards whose values changed while displayed
  #drafts;
  #timer;

  /** `drafts` is a `LocalStore`, and `timer` an `AnswerTimer`. */
  constructor(drafts, timer) {
    super();
    this.#drafts = drafts;
    this.#timer = timer;
    // Two tabs receive the same question, so each applies the other's edits.
    drafts.addChangeListener((id, draft) => {
      if (!draft || id !== this.question?.id) return;
      this.dataVersion = draft.data_version;
      this.#assignOrdering(draft.ordering);
      this.#notifyListeners("reorder", {});
      timer.setElapsedSeconds(draft.seconds);
    });
  }

  get aliases() {
    return this.question.neighbors.map((card) => card.alias);
  }

  get pendingAliases() {
    return listPendingAliases(this.ordering, this.aliases);
  }

  /** Whether the ordering may have been made on values other than those displayed. */
  get isStale() {
    return Boolean(this.question) && this.dataVersion !== this.question.data_version;
  }

  get draft() {
    return {
      ordering: this.ordering,
      seconds: this.#timer.getElapsedSeconds(),
      replaces: this.isReplacement,
      data_version: this.dataVersion,
    };
  }

  /** Saves the current draft, then displays `question`, which may be null, with its stored draft. */
  openQuestion(question) {
    this.saveDraft();
    this.#loadQuestion(question);
  }

  /**
   * Applies an in-place update of the question. The draft takes the new data version only if `changedAliases`, which is
   * null if unknown, includes neither the query patient nor a ranked card.
   */
  updateQuestion(previousVersion, changedAliases) {
    const isAffected = (alias) => alias === this.question.patient.alias || isRanked(this.ordering, alias);
    if (this.dataVersion === previousVersion && changedAliases && !changedAliases.some(isAffected))
      this.dataVersion = this.question.data_version;
    const displayedAliases = [this.question.patient.alias, ...this.aliases];
    this.changedAliases = displayedAliases.filter(
      (alias) => this.changedAliases.includes(alias) || changedAliases?.includes(alias),
    );
    this.#assignOrdering(this.ordering);
    this.saveDraft();
    this.#notifyListeners("update");
  }

  /** Records that the user has checked the ordering against the displayed values. */
  confirmValues() {
    this.dataVersion = this.question.data_version;
    this.changedAliases = [];
    this.setOrdering(this.ordering);
  }

  /** Sets and saves the ordering. `alias` is the edited card, if there is one. */
  setOrdering(ordering, alias) {
    this.#assignOrdering(ordering);
    this.#notifyListeners("reorder", { alias });
    this.saveDraft();
  }

  /** Sets the ordering to `edit(ordering, alias)`. */
  applyEdit(edit, alias) {
    this.setOrdering(edit(this.ordering, alias), alias);
  }

  saveDraft() {
    if (this.question && !this.question.isPractice) this.#drafts.set(this.question.id, this.draft);
  }

  /** Deletes the draft of question `id`, and closes that question if it is displayed. */
  discardDraft(id) {
    this.#drafts.delete(id);
    if (id === this.question?.id) this.#loadQuestion(null);
  }

  #loadQuestion(question) {
    this.dispatchEvent(new Event("beforeopen"));
    this.question = question;
    this.changedAliases = [];
    if (question) {
      const draft = this.#drafts.get(question.id);
      this.dataVersion = draft?.data_version;
      this.#assignOrdering(draft?.ordering ?? EMPTY_ORDERING);
      this.isReplacement = draft?.replaces ?? false;
      this.#timer.setElapsedSeconds(draft?.seconds ?? 0);
    }
    this.#notifyListeners("open");
  }

  #assignOrdering(ordering) {
    this.ordering = restrictOrdering(ordering, this.aliases);
    if (!countRanked(this.ordering)) this.dataVersion = this.question.data_version;
  }

  #notifyListeners(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
    this.dispatchEvent(new Event("change"));
  }
}
