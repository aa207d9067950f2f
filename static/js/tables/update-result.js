// Renders the result of an update of rows, of the plan or of events, or of its dry run.

import { createElement } from "../common/dom.js";
import { formatCount, formatNumber } from "../common/format.js";

const MAX_LISTED_IDS = 20; // patient ids in one sentence

function formatIds(label, ids, totalCount) {
  const listedIds = ids.slice(0, MAX_LISTED_IDS);
  return (
    totalCount > 0 &&
    `${label}: ${listedIds.join(", ")}${totalCount > listedIds.length ? ` and ${formatNumber(totalCount - listedIds.length)} more` : ""}.`
  );
}

function createReplacementTable(replacements, totalCount) {
  const caption = `Known outcomes that change${totalCount > replacements.length ? `: the first ${formatNumber(replacements.length)}` : ""}`;
  const rows = replacements.map((replacement) =>
    createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, replacement.patient_id),
      [replacement.outcome, replacement.old_level, replacement.new_level ?? "unknown"].map((text) =>
        createElement("td", {}, text),
      ),
    ),
  );
  const table = createElement(
    "table",
    { class: "replacements" },
    createElement("caption", {}, caption),
    createElement(
      "thead",
      {},
      createElement(
        "tr",
        {},
        ["Patient", "Outcome", "Before", "After"].map((heading) => createElement("th", {}, heading)),
      ),
    ),
    createElement("tbody", {}, rows),
  );
  return createElement("div", { class: "scrollable tall", tabindex: 0, role: "region", "aria-label": caption }, table);
}

/** Returns the elements that describe `result`. `isApplied` is false for a dry run. `prefix` precedes the summary. */
export function renderUpdateResult(result, isApplied, prefix = "") {
  const auxiliary = isApplied ? "" : "to be ";
  const overwrittenCount = result.outcomes_replaced + result.outcomes_cleared;
  const clauses = [
    [result.added, "patient", "added"],
    [result.corrected, "patient", "corrected"],
    [result.replaced, "event record", "replaced"],
    [result.events_removed, "stored event", "removed from the window"],
    [result.outcomes_recorded - overwrittenCount, "outcome", "recorded"],
    [result.outcomes_replaced, "known outcome", "replaced"],
    [result.outcomes_cleared, "known outcome", "cleared"],
    [result.excluded, "row", "kept out by the filters"],
    [result.unchanged, "row", "unchanged"],
  ]
    .filter(([count]) => count)
    .map(([count, noun, verb]) => `${formatCount(count, noun)} ${verb === "unchanged" ? "" : auxiliary}${verb}`);
  const newIdNote = result.added_ids.length === 1 ? ` The new id is ${result.added_ids[0]}.` : "";
  const summary = `${prefix} ${clauses.length ? `${clauses.join(", ")}.` : ""}${newIdNote} The cohort ${isApplied ? "has" : "would have"} ${formatCount(result.patients, "patient")}.`;
  const details = [
    formatIds(`Events ${auxiliary}replaced`, result.replaced_ids ?? [], result.replaced),
    formatIds(`Findings ${auxiliary}corrected`, result.corrected_ids, result.corrected),
    result.answers_outdated &&
      `${formatCount(result.answers_outdated, "answer")} ${isApplied ? "will" : "would"} no longer apply in full.`,
    ...result.notices,
  ];
  return [
    createElement("p", {}, createElement("strong", {}, summary.trim())),
    ...details.filter(Boolean).map((text) => createElement("p", {}, text)),
    ...(overwrittenCount ? [createReplacementTable(result.outcome_replacements, overwrittenCount)] : []),
  ];
}
