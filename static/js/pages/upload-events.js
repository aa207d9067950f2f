// Entry module of the page that creates a cohort from health records: upload, study design, preview and build.

import { buildUrl, callApi, getCsrfHeader } from "../common/api.js";
import { createElement, createSelect, getElement } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { addSubmitHandler } from "../common/forms.js";
import { createCodePicker } from "../events/code-picker.js";
import { renderDesignPreview } from "../events/design-preview.js";
import { initFilePicker } from "../events/file-picker.js";
import { fillFields, initWindowPresets, readEventSettings, readFields } from "../events/form-fields.js";
import { renderLayoutTable } from "../events/layout-table.js";

const STANDARD_NAMES = { tables: "Event tables", omop: "OMOP CDM", meds: "MEDS", eicu: "eICU" };
const SCALAR_DESIGN_FIELDS = [
  "kind",
  "index_column",
  "outcome_column",
  "adverse",
  "horizon_days",
  "diagnoses",
  "delay_days",
  "follow_up",
  "end_column",
  "history_days",
  "keep_empty",
];
const PREVIEW_DEBOUNCE_MS = 200; // from the last edit to the preview request

const [filesForm, designForm, layoutPanel, previewPanel] = ["files", "design", "layout", "preview"].map(getElement);
const fields = designForm.elements;
const confirmedColumns = new Set();
let upload, readFileMappings, debounceTimer, latestRequest;

const buildUploadPath = (suffix = "") => `/event-uploads/${upload.id}${suffix}`;
const searchCodes = (text) => callApi("GET", buildUploadPath(`/codes?search=${encodeURIComponent(text)}`));
const codePickers = Object.fromEntries(
  [...designForm.querySelectorAll("[data-codes]")].map((container) => [
    container.dataset.codes,
    createCodePicker(container, searchCodes, handleDesignChange),
  ]),
);

function discardUpload() {
  if (upload)
    fetch(buildUrl(`/api/v1${buildUploadPath()}`), { method: "DELETE", headers: getCsrfHeader(), keepalive: true });
  upload = null;
  designForm.hidden = layoutPanel.hidden = true;
  getElement("notes").replaceChildren();
}

/** Returns a one-line summary of the records. Throws if they could not be parsed. */
function showUpload(newUpload) {
  upload = newUpload;
  const { contents, layout, problem } = upload;
  readFileMappings = renderLayoutTable(getElement("layout-files"), upload);
  filesForm.elements.clock.value = layout.clock;
  layoutPanel.hidden = false;
  layoutPanel.open = Boolean(problem);
  designForm.hidden = !contents;
  getElement("notes").replaceChildren(...(contents?.notes ?? []).map((note) => createElement("li", {}, note)));
  if (problem) throw new Error(problem);
  showDesign(contents, layout.clock);
  const counts = [
    formatCount(contents.patients, "patient"),
    formatCount(contents.events, "event"),
    formatCount(contents.codes, "code"),
  ];
  return `${STANDARD_NAMES[layout.standard]}: ${counts.join(", ")}`;
}

function setOptions(select, emptyLabel, values) {
  select.replaceChildren(...createSelect({}, [["", emptyLabel], ...values.map((value) => [value, value])]).children);
}

function createColumnCheckbox({ name }, checked, hint) {
  return createElement(
    "label",
    { class: "check" },
    createElement("input", { type: "checkbox", value: name, checked }),
    name,
    hint,
  );
}

function showDesign({ columns, design, events_settings: settings }, timeUnit) {
  const unreservedColumns = columns.filter((column) => !column.reserved);
  const timeColumnNames = columns
    .filter((column) => column.examples.length && column.reserved !== "the id")
    .map(({ name }) => name);
  setOptions(fields.index_column, timeUnit === "dates" ? "Choose a column" : "The start, at time 0", timeColumnNames);
  setOptions(
    fields.outcome_column,
    "Choose a column",
    unreservedColumns.filter((column) => column.levels).map(({ name }) => name),
  );
  setOptions(fields.end_column, "No such column", timeColumnNames);
  const knownCheckboxes = unreservedColumns
    .toSorted((a, b) => b.known - a.known)
    .map((column) =>
      createColumnCheckbox(column, column.known, createElement("small", {}, column.examples.join(", "))),
    );
  const matchingCheckboxes = unreservedColumns
    .filter((column) => column.levels || /clinic|site|hospital|provider|practice|pcp/i.test(column.name))
    .map((column) => createColumnCheckbox(column, /^(sex|gender)$/i.test(column.name)));
  getElement("known").replaceChildren(...knownCheckboxes);
  getElement("match-by").replaceChildren(...matchingCheckboxes);
  fillFields(designForm, {
    ...design,
    ...settings,
    outcome_name: design.outcome_name === "outcome" ? "" : design.outcome_name,
  });
  updateLevelOptions();
  fields.adverse.value = design.adverse ?? fields.adverse.value;
  for (const [name, picker] of Object.entries(codePickers)) picker.setCodes(design[name]);
  confirmedColumns.clear();
  handleDesignChange();
}

function updateLevelOptions() {
  const levels = upload.contents.columns.find((column) => column.name === fields.outcome_column.value)?.levels ?? [];
  setOptions(fields.adverse, "None, or not sure", levels);
}

const listCheckedValues = (id) =>
  [...getElement(id).querySelectorAll("input:checked:enabled")].map(({ value }) => value);

function readDesign() {
  const matching = { ...readFields(designForm, ["controls", "age_years"]), by: listCheckedValues("match-by") };
  return {
    ...readFields(designForm, SCALAR_DESIGN_FIELDS),
    ...Object.fromEntries(Object.entries(codePickers).map(([name, picker]) => [name, picker.getCodes()])),
    ...(fields.kind.value === "onset" && { end_column: null }),
    outcome_name: fields.outcome_name.value.trim() || fields.outcome_name.placeholder,
    known: listCheckedValues("known"),
    confirmed: [...confirmedColumns],
    matching: fields.matched.checked ? matching : null,
  };
}

function handleDesignChange() {
  for (const element of designForm.querySelectorAll("[data-for]"))
    element.hidden = !element.dataset.for.includes(fields.kind.value);
  getElement("matching").hidden = !fields.matched.checked;
  fields.outcome_name.placeholder = codePickers.outcome.getNames()[0]?.slice(0, 100) ?? "outcome";
  const visibleSelects = [fields.end_column, fields.index_column, fields.outcome_column].filter(
    (select) => !select.closest("[hidden]"),
  );
  for (const checkbox of designForm.querySelectorAll("#known input, #match-by input"))
    checkbox.disabled = visibleSelects.some(({ value }) => value === checkbox.value);
  previewPanel.ariaBusy = "true";
  latestRequest = null;
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(loadPreview, PREVIEW_DEBOUNCE_MS);
}

function confirmColumn(column) {
  confirmedColumns.add(column);
  handleDesignChange();
}

async function loadPreview() {
  const request = (latestRequest = callApi("POST", buildUploadPath("/preview"), {
    design: readDesign(),
    events: readEventSettings(designForm),
  }));
  const elements = await request.then(
    (preview) => renderDesignPreview(preview, fields.kind.value, confirmColumn),
    (error) => [createElement("p", { class: "notice" }, error.message)],
  );
  if (request !== latestRequest) return;
  previewPanel.replaceChildren(...elements);
  previewPanel.ariaBusy = "false";
}

initFilePicker(filesForm, async (body, suggestedName) => {
  discardUpload();
  const newUpload = await callApi("POST", "/event-uploads", body);
  fields.name.value = suggestedName || fields.name.value;
  return showUpload(newUpload);
});

addSubmitHandler(filesForm, async () => {
  const layout = { standard: upload.layout.standard, clock: filesForm.elements.clock.value, files: readFileMappings() };
  const statusElement = filesForm.querySelector("[data-file-status]");
  statusElement.textContent = "";
  statusElement.textContent = showUpload(await callApi("PUT", buildUploadPath("/layout"), layout));
});

previewPanel.addEventListener("toggle", ({ target }) => target.scrollIntoView({ block: "nearest" }), { capture: true });
initWindowPresets(designForm);
designForm.addEventListener("input", ({ target }) => {
  if (target === fields.outcome_column) updateLevelOptions();
  if (target !== fields.name) handleDesignChange();
});

addSubmitHandler(designForm, async () => {
  clearTimeout(debounceTimer);
  const cohort = await callApi("POST", buildUploadPath("/cohort"), {
    name: fields.name.value,
    design: readDesign(),
    settings: { events: readEventSettings(designForm) },
  });
  upload = null;
  location.assign(buildUrl(`/cohorts/${cohort.id}`));
});

addEventListener("pagehide", discardUpload);
