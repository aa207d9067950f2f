// Entry module of the Settings tab.

import { getElement, readPageData } from "../common/dom.js";
import { addSubmitHandler } from "../common/forms.js";
import { createSettingsSaver } from "../common/settings-saver.js";
import { createOutcomeFields, readOutcomeSettings } from "../tables/outcome-settings.js";

const form = getElement("settings");
const outcomeFields = readPageData("outcomes").map((outcome) => createOutcomeFields(outcome));
getElement("outcome-settings").append(...outcomeFields.map(({ element }) => element));
const saver = createSettingsSaver(`/cohorts/${form.dataset.cohort}`, readPageData("saved-settings"));

addSubmitHandler(form, () => {
  const { overlap, neighbors, spread, ...textValues } = Object.fromEntries(new FormData(form));
  const numericValues = {
    overlap: overlap / 100,
    neighbors: Number(neighbors),
    spread: spread ? Number(spread) : null,
  };
  return saver.saveSettings({ ...textValues, ...numericValues, outcomes: readOutcomeSettings(outcomeFields) });
});
