// The fields for an outcome's settings: adverse level, time horizon and population prevalence.

import { createElement, createSelect } from "../common/dom.js";

/**
 * Returns `{ name, element, readSettings(), horizonInput }` for an outcome of the schema. Reuses
 * `existingHorizonInput`.
 */
export function createOutcomeFields(outcome, existingHorizonInput) {
  const adverseSelect = createSelect(
    {},
    [["", "None, or not sure"], ...outcome.levels.map((level) => [level, level])],
    outcome.adverse,
  );
  const horizonInput =
    existingHorizonInput ??
    createElement("input", { value: outcome.horizon, placeholder: "such as 5 years", maxlength: 200 });
  const prevalenceInputs = outcome.levels.map((level) => {
    const prevalence = outcome.prevalence?.[level];
    const value = prevalence ? Number((prevalence * 100).toPrecision(10)) : null;
    return [level, createElement("input", { type: "number", min: 0, max: 100, step: "any", value })];
  });
  const element = createElement(
    "fieldset",
    { class: "stack" },
    createElement("legend", {}, outcome.name),
    createElement(
      "div",
      { class: "grid" },
      createElement("label", {}, "Adverse level", adverseSelect),
      createElement("label", {}, "Time horizon", horizonInput),
    ),
    createElement(
      "details",
      { open: Boolean(outcome.prevalence) },
      createElement("summary", {}, "The cohort was sampled or matched"),
      createElement(
        "div",
        { class: "stack" },
        createElement(
          "p",
          { class: "muted" },
          "Give each level's share in the population, and risks are corrected to it. One may be left empty.",
        ),
        createElement(
          "div",
          { class: "grid" },
          prevalenceInputs.map(([level, input]) => createElement("label", {}, `${level}, %`, input)),
        ),
      ),
    ),
  );

  function readSettings() {
    const prevalences = prevalenceInputs
      .filter(([, input]) => input.value)
      .map(([level, input]) => [level, input.value / 100]);
    return {
      adverse: adverseSelect.value || null,
      horizon: horizonInput.value || null,
      prevalence: prevalences.length ? Object.fromEntries(prevalences) : null,
    };
  }
  return { name: outcome.name, element, readSettings, horizonInput };
}

/** Returns the cohort setting `outcomes` from a list of results of `createOutcomeFields`. */
export const readOutcomeSettings = (fields) =>
  Object.fromEntries(fields.map(({ name, readSettings }) => [name, readSettings()]));
