// Entry module of the Events tab: the design's summary, the event settings, and uploads of further events.

import { createConfirmedUpload } from "../common/conditional-requests.js";
import { getElement, readPageData } from "../common/dom.js";
import { addSubmitHandler } from "../common/forms.js";
import { createSettingsSaver } from "../common/settings-saver.js";
import { initFilePicker } from "../events/file-picker.js";
import { fillFields, initWindowPresets, readEventSettings } from "../events/form-fields.js";
import { createAttritionTable, createStatGrid, renderWindowSummary } from "../events/summary.js";
import { renderUpdateResult } from "../tables/update-result.js";

const cohortPath = `/cohorts/${getElement("events").dataset.cohort}`;
const { origin, settings, window: windowSummary } = readPageData("overview");

getElement("steps").append(createAttritionTable(origin.steps));
if (windowSummary) {
  const columnCount = windowSummary.kinds.reduce((sum, counts) => sum + counts.codes + counts.measurements, 0);
  const stats = [
    [windowSummary.events, "events"],
    [columnCount, "columns"],
    [windowSummary.empty_windows, "empty windows"],
  ];
  if (windowSummary.without_events) stats.push([windowSummary.without_events, "events not sent"]);
  getElement("window-summary").append(createStatGrid(stats), ...renderWindowSummary(windowSummary));
}

const settingsForm = getElement("window");
fillFields(settingsForm, settings);
initWindowPresets(settingsForm);
const saver = createSettingsSaver(cohortPath, { events: settings });
addSubmitHandler(settingsForm, () => saver.saveSettings({ events: readEventSettings(settingsForm) }));

const [uploadForm, resultPanel, actions] = ["event-upload", "event-upload-result", "event-upload-actions"].map(
  getElement,
);
const [fileNames, fileStatus] = ["names", "status"].map((suffix) => uploadForm.querySelector(`[data-file-${suffix}]`));
const initialTexts = [fileNames.textContent, fileStatus.textContent];

function showResult(result, isApplied) {
  resultPanel.replaceChildren(...renderUpdateResult(result, isApplied), createAttritionTable(result.steps));
  actions.hidden = isApplied;
}

const upload = createConfirmedUpload(`${cohortPath}/events`, (result) => showResult(result, false));

function clearPreview() {
  upload.cancelUpload();
  resultPanel.replaceChildren();
  actions.hidden = true;
}

initFilePicker(uploadForm, async (body) => {
  clearPreview();
  await upload.previewUpload(body);
  return "Nothing is stored yet.";
});
addSubmitHandler(uploadForm, async () => {
  showResult(await upload.applyUpload(), true);
  fileStatus.textContent = "Stored. The model is being rebuilt.";
});
uploadForm.addEventListener("reset", () => {
  clearPreview();
  [fileNames.textContent, fileStatus.textContent] = initialTexts;
  uploadForm.querySelector(".error").textContent = "";
});
