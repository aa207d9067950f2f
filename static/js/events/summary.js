// Tables that summarize a study design and its event window, for the upload page and the Events tab.

import { createElement } from "../common/dom.js";
import { formatCount, formatNumber } from "../common/format.js";

const EXCLUSION_DESCRIPTIONS = {
  "has no name": "with no name",
  "too few patients have it": "that too few patients have",
  "every patient has it": "that every patient has",
  "no room": "beyond the limit on columns",
};

const createCell = (value) =>
  createElement("td", { class: "number" }, typeof value === "number" ? formatNumber(value) : value);
const createRow = (label, values, attributes = {}) =>
  createElement("tr", attributes, createElement("th", { scope: "row" }, label), values.map(createCell));

/** Returns a grid with a tile for each `[count, caption]` pair. */
export function createStatGrid(stats) {
  const tiles = stats.map(([count, caption]) =>
    createElement("div", {}, createElement("strong", {}, formatNumber(count)), createElement("small", {}, caption)),
  );
  return createElement("div", { class: "stat-grid" }, tiles);
}

/** Returns a table of the number of patients that each step of the design excludes. */
export function createAttritionTable([firstStep, ...steps]) {
  const rows = [
    createRow(firstStep.reason, [firstStep.left]),
    ...steps.map((step) => createRow(step.reason, [step.excluded ? `− ${formatNumber(step.excluded)}` : "none"])),
    createRow("Included", [(steps.at(-1) ?? firstStep).left], { class: "total" }),
  ];
  return createElement(
    "table",
    { class: "compact", "aria-label": "Patients at each step" },
    createElement("tbody", {}, rows),
  );
}

/** Returns the elements that list the window's counts by event kind, and its excluded codes. */
export function renderWindowSummary({ kinds, left_out: exclusions }) {
  if (!kinds.length)
    return [
      createElement(
        "p",
        { class: "notice warning" },
        "No patient has an event in the window. Widen it, or predict later.",
      ),
    ];
  const headings = ["Patients", "Events", "Columns", "Left out"].map((text) =>
    createElement("th", { class: "number" }, text),
  );
  const table = createElement(
    "table",
    { class: "compact", "aria-label": "Events in the window" },
    createElement("thead", {}, createElement("tr", {}, createElement("th", {}, "Kind"), headings)),
    createElement(
      "tbody",
      {},
      kinds.map((counts) =>
        createRow(counts.kind, [counts.patients, counts.events, counts.codes + counts.measurements, counts.left_out]),
      ),
    ),
  );
  if (!exclusions.length) return [table];
  const items = exclusions.map(({ reason, codes: codeCount, examples }) =>
    createElement(
      "li",
      {},
      `${formatCount(codeCount, "code")} ${EXCLUSION_DESCRIPTIONS[reason] ?? reason}`,
      createElement("small", {}, `: ${examples.join("; ")}${codeCount > examples.length ? "; …" : ""}`),
    ),
  );
  return [
    table,
    createElement(
      "details",
      {},
      createElement("summary", {}, "What is left out"),
      createElement("ul", { class: "unstyled stack tight" }, items),
    ),
  ];
}
