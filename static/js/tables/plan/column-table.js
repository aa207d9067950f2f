// The plan's table of columns. It is paginated, so that rendering time does not depend on the number of columns.

import { createElement, createSelect, getElement, replaceChildrenKeepingInput } from "../../common/dom.js";
import { formatNumber, formatPercent } from "../../common/format.js";

const PAGE_SIZE = 50; // table rows
const MAX_LISTED_LEVELS = 4; // in a column's summary
const MIN_BAR_HEIGHT_PERCENT = 6; // of a non-empty histogram bin, so that it is visible
const ROLE_OPTIONS = [
  ["number", "Number"],
  ["category", "Category"],
  ["date", "Date"],
  ["display", "Display only"],
  ["ignored", "Leave out"],
  ["outcome", "Outcome"],
  ["id", "Patient id"],
  ["group", "Person"],
];
const FEATURE_ROLES = ["number", "category", "date", "display"];
const VIEW_PREDICATES = {
  all: () => true,
  used: (column) => column.used && FEATURE_ROLES.includes(column.role),
  unused: (column) => !column.used,
  missing: (column) => column.missing_share > 0,
  noted: (column) => column.note || column.problem,
};
const BULK_CHANGES = {
  later: { known_at_prediction: false },
  known: { known_at_prediction: true },
  guess: { role: null },
};

function createHistogram({ histogram: counts }) {
  const maxCount = Math.max(...counts);
  const bars = counts.map((count) => {
    const bar = createElement("i", { title: formatNumber(count) });
    bar.style.height = count ? `${Math.max(MIN_BAR_HEIGHT_PERCENT, (100 * count) / maxCount)}%` : "0";
    return bar;
  });
  return createElement("span", { class: "histogram", "aria-hidden": "true" }, bars);
}

function formatValueSummary({ span, levels, level_count: levelCount, examples }) {
  if (span) return span.join(" to ");
  const topLevels = Object.entries(levels)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MAX_LISTED_LEVELS);
  const texts = topLevels.length ? topLevels.map(([level, count]) => `${level} (${formatNumber(count)})`) : examples;
  return texts.join(", ") + (levelCount > texts.length ? ` and ${formatNumber(levelCount - texts.length)} more` : "");
}

function createRow(editor, column) {
  const { name, role } = column;
  const settings = editor.plan.getColumn(name);
  const isFeature = FEATURE_ROLES.includes(role);
  const buildAttributes = (label) => ({ "aria-label": `${label} of ${name}`, "data-key": `${label} ${name}` });
  const createTextInput = (label, field) =>
    isFeature &&
    createElement("input", {
      ...buildAttributes(label),
      class: field,
      value: settings[field] ?? column[field],
      maxlength: 200,
      oninput: ({ target }) => editor.plan.updateColumn(name, { [field]: target.value }),
    });
  const missingCodesInput =
    isFeature &&
    createElement("input", {
      ...buildAttributes("Codes for missing"),
      class: "codes",
      value: settings.missing.join("; "),
      oninput: ({ target }) =>
        editor.plan.updateColumn(name, {
          missing: target.value
            .split(";")
            .map((code) => code.trim())
            .filter(Boolean),
        }),
      onchange: () => editor.editPlan(),
    });
  const knownCheckbox =
    isFeature &&
    createElement("input", {
      type: "checkbox",
      "aria-label": `${name} is known at prediction`,
      "data-key": `known ${name}`,
      checked: settings.known_at_prediction && !column.held_out,
      onchange: ({ target }) =>
        editor.editPlan((plan) =>
          plan.updateColumn(name, {
            known_at_prediction: target.checked,
            confirmed: target.checked && column.held_out,
          }),
        ),
    });
  const onchange = ({ target }) => editor.editPlan((plan) => plan.assignRole(name, target.value));
  const note = column.problem ?? column.note ?? (settings.confirmed && "Confirmed.");
  const summary = createElement(
    "div",
    {},
    createElement("small", {}, formatValueSummary(column)),
    note && createElement("small", { class: column.problem || column.held_out ? "note warning" : "note" }, note),
  );
  return createElement(
    "tr",
    { class: column.used ? null : "unused" },
    createElement("th", { scope: "row" }, name),
    createElement("td", {}, createSelect({ ...buildAttributes("Use"), onchange }, ROLE_OPTIONS, role)),
    createElement("td", { class: "centered" }, knownCheckbox),
    createElement("td", {}, createElement("div", { class: "values" }, createHistogram(column), summary)),
    createElement("td", { class: "number" }, formatPercent(column.missing_share)),
    createElement("td", {}, missingCodesInput),
    createElement("td", {}, createTextInput("Label", "label")),
    createElement("td", {}, createTextInput("Unit", "unit")),
  );
}

/** Binds the table's controls, and returns the function that renders it. */
export function initColumnTable(editor) {
  const [searchInput, viewSelect, body, pager, bulkSelect] = ["search", "view", "columns", "pager", "bulk"].map(
    (name) => getElement(`plan-${name}`),
  );
  let offset = 0;

  function listMatchingColumns() {
    const searchText = searchInput.value.trim().toLowerCase();
    return editor.preview.columns.filter(
      (column) => VIEW_PREDICATES[viewSelect.value](column) && column.name.toLowerCase().includes(searchText),
    );
  }

  function renderTable() {
    const columns = listMatchingColumns();
    if (offset >= columns.length) offset = 0;
    const rows = columns.slice(offset, offset + PAGE_SIZE).map((column) => createRow(editor, column));
    const emptyRow = createElement("tr", {}, createElement("td", { colspan: 8, class: "muted" }, "No column matches."));
    replaceChildrenKeepingInput(body, rows.length ? rows : [emptyRow]);

    const createPageButton = (label, targetOffset) =>
      createElement(
        "button",
        {
          type: "button",
          class: "borderless",
          "data-key": label,
          disabled: targetOffset < 0 || targetOffset >= columns.length,
          onclick: () => {
            offset = targetOffset;
            renderTable();
            searchInput.scrollIntoView({ block: "nearest" });
          },
        },
        label,
      );
    pager.hidden = columns.length <= PAGE_SIZE;
    pager.replaceChildren(
      createElement(
        "span",
        { class: "muted" },
        `${offset + 1} to ${offset + rows.length} of ${formatNumber(columns.length)}`,
      ),
      createPageButton("Previous", offset - PAGE_SIZE),
      createPageButton("Next", offset + PAGE_SIZE),
    );

    const editableColumns = columns.filter(
      ({ name, role }) => FEATURE_ROLES.includes(role) || editor.plan.getColumn(name).role,
    );
    bulkSelect.hidden = editableColumns.length < 2 || columns.length === editor.preview.columns.length;
    bulkSelect.options[0].textContent = `Set all ${formatNumber(editableColumns.length)}…`;
    bulkSelect.onchange = () => {
      const changes = BULK_CHANGES[bulkSelect.value] ?? { role: bulkSelect.value };
      editor.editPlan((plan) => editableColumns.forEach(({ name }) => plan.updateColumn(name, changes)));
      bulkSelect.value = "";
    };
  }

  for (const control of [searchInput, viewSelect]) {
    control.addEventListener("input", () => {
      offset = 0;
      renderTable();
    });
  }
  return renderTable;
}
