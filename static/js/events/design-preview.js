// The preview of the cohort that a study design would produce.

import { createElement } from "../common/dom.js";
import { createAttritionTable, createStatGrid, renderWindowSummary } from "./summary.js";

const MAX_UNKNOWN_RATIO = 0.25; // of unknown to known outcomes, above which an exposure design warns of censoring

const createWarning = (...children) => createElement("p", { class: "notice warning" }, ...children);
const createNote = (text) => createElement("p", { class: "muted" }, text);

function createColumnWarning({ about: kind, column, message }, onConfirm) {
  return createWarning(
    message,
    kind === "held out" &&
      createElement(
        "button",
        { type: "button", class: "borderless", onclick: () => onConfirm(column) },
        "It is known beforehand: use it",
      ),
  );
}

function createExample(groups) {
  const terms = groups.flatMap(({ kind, findings: labels, more: omittedCount }) => [
    createElement("dt", {}, kind),
    createElement(
      "dd",
      {},
      labels.join("; "),
      omittedCount > 0 && createElement("small", {}, ` and ${omittedCount} more`),
    ),
  ]);
  return createElement(
    "details",
    {},
    createElement("summary", {}, "A typical patient's window"),
    createElement("dl", { class: "example" }, terms),
  );
}

/**
 * Returns the elements that describe `preview`. `onConfirm(column)` is called when the user accepts a held-out column.
 */
export function renderDesignPreview(preview, designKind, onConfirm) {
  const {
    steps,
    levels,
    adverse,
    unknown: unknownCount,
    prevalence,
    unused,
    doubts: warnings,
    window: windowSummary,
    example,
    problem,
  } = preview;
  const knownCount = Object.values(levels).reduce((sum, count) => sum + count, 0);
  const caseCount = levels[adverse] ?? 0;
  const outcomeStats = adverse
    ? [
        [caseCount, "cases"],
        [knownCount - caseCount, "controls"],
      ]
    : Object.entries(levels).map(([level, count]) => [count, level]);
  const unusedWithoutWarning = Object.entries(unused).filter(
    ([column]) => !warnings.some((warning) => warning.column === column),
  );
  return [
    problem && createWarning(problem),
    createStatGrid([...outcomeStats, [unknownCount, "unknown"], [windowSummary.empty_windows, "empty windows"]]),
    ...warnings.map((warning) => createColumnWarning(warning, onConfirm)),
    createAttritionTable(steps),
    prevalence &&
      createNote(
        `Risks will be corrected to ${(100 * prevalence[adverse]).toFixed(1)}% of cases: the share before any matching, allowing for short follow-up.`,
      ),
    designKind === "exposure" &&
      unknownCount > knownCount * MAX_UNKNOWN_RATIO &&
      createWarning(
        "Many patients' records end before the horizon. If the outcome would have been recorded anyway, as from a register of deaths, follow them to the end of all the records.",
      ),
    ...unusedWithoutWarning.map(([column, reason]) => createNote(`${column} is not used: ${reason}.`)),
    ...renderWindowSummary(windowSummary),
    example.length > 0 && createExample(example),
  ].filter(Boolean);
}
