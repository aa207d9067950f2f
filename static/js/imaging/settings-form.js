// The imaging settings: the initial view with its preview, and the extraction of features from scans.

import { callApi } from "../common/api.js";
import { readPageData } from "../common/dom.js";
import { addSubmitHandler } from "../common/forms.js";
import { createSettingsSaver } from "../common/settings-saver.js";

/** Binds the form and its preview. */
export function initSettingsForm(form) {
  const { modality, plane, position, align, atlas, file, labels, "new-atlas": newAtlasFields } = form.elements;
  const [image, ...sideLabels] = form.querySelector(".preview").children;
  const featureCheckboxes = [...form.querySelectorAll("[name=features]")];
  const savedSettings = readPageData("saved-scan-settings");
  const cohortPath = `/cohorts/${form.dataset.cohort}`;
  const saver = createSettingsSaver(cohortPath, { scans: savedSettings });

  function renderPreview() {
    const exampleScan = modality.selectedOptions[0].dataset;
    const sides = "oriented" in exampleScan ? plane.selectedOptions[0].dataset.sides : "";
    image.src = `${exampleScan.slice}?plane=${plane.value}&position=${position.value}`;
    image.onload = () => sideLabels.forEach((label, index) => (label.textContent = sides[index] ?? ""));
    newAtlasFields.hidden = newAtlasFields.disabled = atlas.value !== "new";
  }
  form.addEventListener("input", renderPreview);
  renderPreview();

  addSubmitHandler(form, async () => {
    // Unmodified checkboxes keep the automatic selection, which includes modalities that are uploaded later.
    const isModified = featureCheckboxes.some((checkbox) => checkbox.checked !== checkbox.defaultChecked);
    const settings = {
      view: { modality: modality.value, plane: plane.value, position: Number(position.value) },
      features: isModified
        ? featureCheckboxes.filter(({ checked }) => checked).map(({ value }) => value)
        : savedSettings.features,
      align: Boolean(align.value),
      atlas: atlas.value || null,
    };
    if (settings.atlas === "new") {
      await saver.checkConflicts({ scans: settings }); // uploading an atlas also selects it
      const body = new FormData();
      body.set("file", file.files[0]);
      body.set("labels", labels.files[0]);
      settings.atlas = (await callApi("PUT", `${cohortPath}/scans/atlas`, body)).id;
    }
    await saver.saveSettings({ scans: settings });
  });
}
