// The preview's parse errors and data warnings, each with buttons that resolve it.

import { createElement, getElement } from "../../common/dom.js";

const MAX_COLLAPSED_ITEMS = 8; // listed until the user expands the list
const WARNING_TITLES = {
  "held out": "Held out",
  leak: "May leak",
  timing: "Known in time?",
  "missing code": "Missing?",
  "small level": "Few patients",
};

const createButton = (label, onclick) =>
  createElement("button", { type: "button", class: "borderless", onclick }, label);

function createListItem(column, badgeClass, title, message, buttons) {
  return createElement(
    "li",
    { "aria-label": column },
    createElement("span", { class: `badge ${badgeClass}` }, title),
    createElement("p", {}, message),
    createElement("div", { class: "row end" }, buttons),
  );
}

function openLevelEditor(column) {
  const details = document.querySelector(`[data-level-editor="${CSS.escape(column)}"]`);
  details.open = true;
  details.querySelector("input").focus();
}

/** Returns the function that renders the list. */
export function initWarningList(editor) {
  const panel = getElement("plan-warnings");
  let isExpanded = false;

  const createEditButton = (label, edit) => createButton(label, () => editor.editPlan(edit));

  function createWarningButtons({ column, about: kind, value }) {
    const createConfirmButton = (label) =>
      createEditButton(label, (plan) => plan.updateColumn(column, { confirmed: true }));
    if (kind === "missing code") {
      const addMissingCode = (plan) =>
        plan.updateColumn(column, { missing: [...plan.getColumn(column).missing, value] });
      return [createEditButton(`${value} is missing`, addMissingCode), createConfirmButton("It is a value")];
    }
    if (kind === "small level")
      return [createButton("Merge levels", () => openLevelEditor(column)), createConfirmButton("Keep it")];
    return [
      value != null && createEditButton("Exclude these patients", (plan) => plan.excludeValue(column, value)),
      createEditButton("Known only later", (plan) => plan.updateColumn(column, { known_at_prediction: false })),
      createConfirmButton("Known beforehand"),
    ];
  }

  function createErrorItem({ name, role, problem }) {
    const buttons =
      role === "id"
        ? [createEditButton("Number the rows", (plan) => plan.assignRole(name, null))]
        : [
            createEditButton("It is a category", (plan) => plan.updateColumn(name, { role: "category" })),
            createEditButton("Leave it out", (plan) => plan.assignRole(name, "ignored")),
          ];
    return createListItem(name, "danger", "Cannot be read", problem, buttons);
  }

  function createWarningItem(warning) {
    const { column, about: kind, message } = warning;
    return createListItem(
      column,
      kind === "held out" ? "warning" : "",
      WARNING_TITLES[kind],
      message,
      createWarningButtons(warning),
    );
  }

  function expandList() {
    isExpanded = true;
    renderList();
  }

  function renderList() {
    const { columns, doubts: warnings } = editor.preview;
    const items = [
      ...columns.filter((column) => column.problem).map(createErrorItem),
      ...warnings.map(createWarningItem),
    ];
    const hiddenCount = isExpanded ? 0 : items.length - MAX_COLLAPSED_ITEMS;
    if (hiddenCount > 1)
      items.splice(
        MAX_COLLAPSED_ITEMS,
        hiddenCount,
        createElement("li", {}, createButton(`Show ${hiddenCount} more`, expandList)),
      );
    panel.hidden = !items.length;
    panel.querySelector("ul").replaceChildren(...items);
  }

  return renderList;
}
