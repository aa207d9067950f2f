// The plan's row filters, each with the number of rows that it excludes.

import { createElement, createSelect, getElement, replaceChildrenKeepingInput } from "../../common/dom.js";
import { formatCount, formatNumber } from "../../common/format.js";

const MAX_DISCRETE_BIN_COUNT = 6; // a new filter on a numeric column with more histogram bins is a range filter
const CONDITION_OPTIONS = [
  ["drop values", "Exclude if it is"],
  ["keep values", "Keep only if it is"],
  ["keep range", "Keep only if it is within"],
  ["drop range", "Exclude if it is within"],
];

/** Returns the function that renders the list. */
export function initFilterList(editor) {
  const rangeFilters = new WeakSet(); // includes those that have no bounds yet
  const filterIds = new WeakMap(); // for `data-key`: an index changes when an earlier filter is removed
  let filterCount = 0;

  function getFilterId(filter) {
    if (!filterIds.has(filter)) filterIds.set(filter, (filterCount += 1));
    return filterIds.get(filter);
  }

  const isRange = (filter) => rangeFilters.has(filter) || filter.minimum != null || filter.maximum != null;
  const findColumn = (name) => editor.preview.columns.find((column) => column.name === name);

  function createRangeControls(filter) {
    const isDate = findColumn(filter.column).role === "date";
    const createBoundInput = (field, label) =>
      createElement("input", {
        type: isDate ? "date" : "number",
        step: "any",
        value: filter[field],
        placeholder: label,
        "aria-label": `${label} ${filter.column}`,
        "data-key": `${field} ${getFilterId(filter)}`,
        oninput: ({ target }) =>
          (filter[field] = target.value === "" ? null : isDate ? target.value : Number(target.value)),
        onchange: () => editor.editPlan(),
      });
    return [createBoundInput("minimum", "Least"), "to", createBoundInput("maximum", "Greatest")];
  }

  function createValueControls(filter, levelCounts) {
    filter.values ??= [];
    function createCheckbox(value, ...label) {
      const input = createElement("input", {
        type: "checkbox",
        checked: filter.values.includes(value),
        "data-key": `value ${getFilterId(filter)} ${value}`,
        onchange: ({ target }) =>
          editor.editPlan(() => {
            filter.values = [...filter.values.filter((other) => other !== value), ...(target.checked ? [value] : [])];
          }),
      });
      return createElement("label", { class: "check" }, input, createElement("span", {}, ...label));
    }
    const missingCheckbox = createCheckbox("", createElement("em", {}, "missing"));
    const levelCheckboxes = Object.entries(levelCounts).map(([level, count]) =>
      createCheckbox(level, level, createElement("small", {}, ` (${formatNumber(count)})`)),
    );
    if (levelCheckboxes.length) return [...levelCheckboxes, missingCheckbox];
    const textInput = createElement("input", {
      class: "wide",
      value: filter.values.filter(Boolean).join("; "),
      placeholder: "Values, with ; between",
      "aria-label": `Values of ${filter.column}`,
      "data-key": `values ${getFilterId(filter)}`,
      oninput: ({ target }) => {
        filter.values = [
          ...target.value
            .split(";")
            .map((value) => value.trim())
            .filter(Boolean),
          ...filter.values.filter((value) => !value),
        ];
      },
      onchange: () => editor.editPlan(),
    });
    return [textInput, missingCheckbox];
  }

  function createFilterItem(filter, index) {
    const {
      excluded: excludedCount = 0,
      left: remainingCount,
      choices: levelCounts = {},
    } = editor.preview.filters[index] ?? {};
    const onchange = ({ target }) =>
      editor.editPlan(() => {
        const [action, conditionType] = target.value.split(" ");
        Object.assign(
          filter,
          { action },
          conditionType === "range" ? { values: [] } : { minimum: null, maximum: null },
        );
        rangeFilters[conditionType === "range" ? "add" : "delete"](filter);
      });
    const removeFilter = () =>
      editor.editPlan((plan) => (plan.filters = plan.filters.filter((other) => other !== filter)));
    return createElement(
      "li",
      { class: "stack tight" },
      createElement(
        "div",
        { class: "row" },
        createElement("strong", {}, filter.column),
        createSelect(
          { "aria-label": `Filter on ${filter.column}`, "data-key": `condition ${getFilterId(filter)}`, onchange },
          CONDITION_OPTIONS,
          `${filter.action} ${isRange(filter) ? "range" : "values"}`,
        ),
        createElement(
          "span",
          { class: "push-right" },
          remainingCount == null
            ? ""
            : `Excludes ${formatNumber(excludedCount)}, leaves ${formatNumber(remainingCount)}`,
        ),
        createElement(
          "button",
          {
            type: "button",
            class: "borderless",
            "aria-label": `Remove the filter on ${filter.column}`,
            onclick: removeFilter,
          },
          "Remove",
        ),
      ),
      createElement(
        "div",
        { class: "row choices" },
        isRange(filter) ? createRangeControls(filter) : createValueControls(filter, levelCounts),
      ),
    );
  }

  function addFilter(columnName) {
    const { role, histogram } = findColumn(columnName);
    const isContinuous = role === "date" || (role === "number" && histogram.length > MAX_DISCRETE_BIN_COUNT);
    const filter = { column: columnName, action: isContinuous ? "keep" : "drop", values: [] };
    if (isContinuous) rangeFilters.add(filter);
    editor.editPlan((plan) => plan.filters.push(filter));
  }

  function renderList() {
    const { rows: rowCount, patients: patientCount, columns } = editor.preview;
    const onchange = ({ target }) => target.value && addFilter(target.value);
    const includedText = patientCount === rowCount ? "All" : `${formatNumber(patientCount)} of`;
    replaceChildrenKeepingInput(getElement("plan-filters"), editor.plan.filters.map(createFilterItem));
    getElement("plan-filter-footer").replaceChildren(
      createSelect(
        { "aria-label": "Add a filter", "data-key": "add filter", onchange },
        [["", "Add a filter on…"], ...columns.map(({ name }) => [name, name])],
        "",
      ),
      createElement(
        "span",
        { class: patientCount ? "muted" : "error" },
        `${includedText} ${formatCount(rowCount, "row")} are in the cohort.`,
      ),
    );
  }

  return renderList;
}
