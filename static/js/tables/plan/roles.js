// The fields that select the outcome, id and group columns, and the settings of each outcome.

import { createElement, createSelect, getElement, replaceChildrenKeepingInput } from "../../common/dom.js";
import { formatCount, formatNumber } from "../../common/format.js";

/** Returns the function that renders the fields. */
export function initRoleFields(editor, renderOutcomeFields) {
  const expandedOutcomes = new Set(); // names of the outcomes whose level editor is open

  function createRoleField(label, role, emptyLabel, hint) {
    const { columns } = editor.preview;
    const currentName =
      role === "outcome" ? editor.plan.outcomes[0] : columns.find((column) => column.role === role)?.name;
    const onchange = ({ target }) =>
      editor.editPlan((plan) => {
        // With a null role, the server would infer the same group column again.
        if (currentName) plan.assignRole(currentName, role === "group" ? "ignored" : null);
        if (target.value) plan.assignRole(target.value, role);
      });
    const options = [["", emptyLabel], ...columns.map(({ name }) => [name, name])];
    const select = createSelect({ "data-key": role, "aria-label": label, onchange }, options, currentName ?? "");
    return createElement("label", {}, label, select, createElement("small", {}, hint));
  }

  function createLevelEditor({ name, found: sourceLevelCounts }) {
    const fields = Object.entries(sourceLevelCounts).map(([level, count]) => {
      const newName = editor.plan.merged[name]?.[level];
      return createElement(
        "label",
        {},
        createElement("span", {}, level, createElement("small", {}, ` (${formatNumber(count)})`)),
        createElement("input", {
          value: newName === undefined ? level : newName,
          placeholder: "unknown",
          maxlength: 200,
          "data-key": `merge ${name} ${level}`,
          oninput: ({ target }) => editor.plan.renameLevel(name, level, target.value),
          onchange: () => editor.editPlan(),
        }),
      );
    });
    const ontoggle = ({ target }) => (target.open ? expandedOutcomes.add(name) : expandedOutcomes.delete(name));
    return (
      fields.length > 0 &&
      createElement(
        "details",
        { open: expandedOutcomes.has(name), ontoggle, "data-level-editor": name },
        createElement("summary", {}, "Merge or rename levels"),
        createElement(
          "div",
          { class: "stack" },
          createElement(
            "p",
            { class: "muted" },
            "Give levels the same name to merge them. Empty a name to count the level as unknown.",
          ),
          createElement("div", { class: "grid levels" }, fields),
        ),
      )
    );
  }

  function createOutcomeSection(outcome) {
    const badges = Object.entries(outcome.levels).map(([level, count]) =>
      createElement("span", { class: "badge success" }, `${level}: ${formatNumber(count)}`),
    );
    const removeOutcome = () => editor.editPlan((plan) => plan.assignRole(outcome.name, null));
    return createElement(
      "div",
      { class: "outcome stack" },
      createElement(
        "div",
        { class: "row" },
        createElement("h3", {}, outcome.name),
        badges,
        outcome.unknown > 0 && createElement("span", { class: "badge" }, `unknown: ${formatNumber(outcome.unknown)}`),
        createElement(
          "button",
          {
            type: "button",
            class: "borderless push-right",
            "aria-label": `Remove the outcome ${outcome.name}`,
            onclick: removeOutcome,
          },
          "Remove",
        ),
      ),
      createLevelEditor(outcome),
      renderOutcomeFields(outcome),
    );
  }

  function renderFields() {
    const { outcomes, people: groupCount, patients: patientCount } = editor.preview;
    const groupHint =
      groupCount == null
        ? "Only if a person can have several rows."
        : `${formatCount(patientCount, "row")} of ${formatCount(groupCount, "person", "people")}. One person's rows are never neighbours.`;
    getElement("plan-roles").replaceChildren(
      createRoleField("Outcome", "outcome", "Choose…", "Empty is unknown. Mark others in the table below."),
      createRoleField("Patient id", "id", "None: number the rows", "Doctors never see it."),
      createRoleField("Person", "group", "Each row is a different person", groupHint),
    );
    replaceChildrenKeepingInput(getElement("plan-outcomes"), outcomes.map(createOutcomeSection));
  }

  return renderFields;
}
