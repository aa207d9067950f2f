// Entry module of the page that creates a cohort from a table: file selection, plan editing and build.

import { buildUrl, callApi } from "../common/api.js";
import { createElement, getElement } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { addSubmitHandler, runFormAction } from "../common/forms.js";
import { createOutcomeFields, readOutcomeSettings } from "../tables/outcome-settings.js";
import { createPlanEditor } from "../tables/plan/editor.js";

const [sourceForm, planForm, fileStatus, skippedLines] = ["source", "plan-form", "file-status", "skipped"].map(
  getElement,
);
const { file: fileInput, sheet: sheetSelect, header: headerCheckbox } = sourceForm.elements;
const outcomeFieldsByName = new Map();
let file = null;
let requestCount = 0;

function buildFormData(fields) {
  const body = new FormData();
  body.append("file", file);
  for (const [name, value] of Object.entries(fields))
    body.append(name, typeof value === "string" ? value : JSON.stringify(value));
  return body;
}

/**
 * Returns the outcome's cached fields. If its levels have changed, they are rebuilt with the entries that still apply.
 */
function getOutcomeFields({ name, levels: levelCounts }) {
  const levels = Object.keys(levelCounts);
  const levelsKey = JSON.stringify(levels);
  const previous = outcomeFieldsByName.get(name);
  if (previous?.levelsKey !== levelsKey) {
    const fields = createOutcomeFields({ ...previous?.readSettings(), name, levels }, previous?.horizonInput);
    outcomeFieldsByName.set(name, { ...fields, levelsKey });
  }
  return outcomeFieldsByName.get(name);
}

const editor = createPlanEditor(
  (plan) => callApi("POST", "/previews", buildFormData({ plan, guess: false })),
  (outcome) => Object.keys(outcome.levels).length > 0 && getOutcomeFields(outcome).element,
);

function showLayout(preview) {
  getElement("layout").hidden = false;
  getElement("sheet-field").hidden = preview.sheets.length < 2;
  getElement("header-field").hidden = Boolean(preview.problem);
  sheetSelect.replaceChildren(...preview.sheets.map((name) => createElement("option", { value: name }, name)));
  sheetSelect.value = preview.sheet ?? "";
  headerCheckbox.checked = preview.has_header;
  const lines = Object.entries(preview.skipped);
  skippedLines.hidden = !lines.length;
  skippedLines.querySelector("summary").textContent =
    `${formatCount(lines.length, "line")} skipped as titles, units or footers`;
  skippedLines
    .querySelector("ul")
    .replaceChildren(
      ...lines.map(([lineNumber, text]) =>
        createElement("li", {}, createElement("small", {}, `Line ${lineNumber}`), text),
      ),
    );
}

/** Resets the plan, since another sheet or header row produces other columns. */
const loadFile = (layout) =>
  runFormAction(sourceForm, async () => {
    const requestNumber = (requestCount += 1);
    getElement("plan").hidden = skippedLines.hidden = true;
    fileStatus.textContent = "Reading…";
    const preview = await callApi("POST", "/previews", buildFormData({ plan: layout })).finally(
      () => (fileStatus.textContent = ""),
    );
    if (requestNumber !== requestCount) return;
    showLayout(preview);
    if (preview.problem) throw new Error(preview.problem);
    fileStatus.textContent = `${formatCount(preview.rows, "row")}, ${formatCount(preview.columns.length, "column")}`;
    outcomeFieldsByName.clear();
    editor.showPreview(preview);
    getElement("plan").hidden = false;
  });

fileInput.addEventListener("change", () => {
  if (!fileInput.files.length) return;
  [file] = fileInput.files;
  getElement("file-name").textContent = file.name;
  getElement("layout").hidden = true;
  fileInput.parentElement.classList.add("filled");
  const nameInput = planForm.elements.name;
  if (nameInput.value === nameInput.defaultValue)
    nameInput.value = nameInput.defaultValue = file.name.replace(/(\.[^.]*)?(\.gz)?$/i, "").slice(0, 200);
  loadFile({});
});
fileInput.addEventListener("click", () => (fileInput.value = "")); // so that selecting the same file fires `change`
sheetSelect.addEventListener("change", () => loadFile({ sheet: sheetSelect.value }));
headerCheckbox.addEventListener("change", () =>
  loadFile({ sheet: sheetSelect.value || null, header: headerCheckbox.checked }),
);

addSubmitHandler(planForm, async () => {
  await editor.waitForPreview();
  if (!editor.plan.outcomes.length) throw new Error("Choose the outcome to predict.");
  const settings = { outcomes: readOutcomeSettings(editor.preview.outcomes.map(getOutcomeFields)) };
  const cohort = await callApi(
    "POST",
    "/cohorts",
    buildFormData({ name: planForm.elements.name.value, plan: editor.plan, settings }),
  );
  location.assign(buildUrl(`/cohorts/${cohort.id}`));
});
