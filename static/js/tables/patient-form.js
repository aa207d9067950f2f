// The dialogs that add, correct or erase one patient's row.

import { callApi, callApiWithEtag } from "../common/api.js";
import { retryIfStale } from "../common/conditional-requests.js";
import { createElement, createSelect, getElement } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { addSubmitHandler, runFormAction } from "../common/forms.js";
import { createConflictError, mergeChanges } from "../common/merge.js";

const MAX_SUGGESTED_LEVELS = 200; // options in a categorical field's datalist

const getSortKey = ({ role }) => ({ id: 0, outcome: 1, ignored: 3 })[role] ?? 2;

function createField({ column, role, value, unit, levels }, index) {
  const typeAttributes =
    role === "number" && typeof value !== "string"
      ? { type: "number", step: "any" }
      : role === "date"
        ? { type: "date" }
        : {};
  const outcomeLevels = [...new Set([...levels, ...(value == null ? [] : [value])])];
  const control =
    role === "outcome"
      ? createSelect({}, [["", "Unknown"], ...outcomeLevels.map((level) => [level, level])], value ?? "")
      : createElement("input", {
          ...typeAttributes,
          value,
          required: role === "id",
          autocomplete: "off",
          list: levels.length ? `levels-${index}` : null,
        });
  const initialValue = control.value;
  const caption = createElement(
    "span",
    {},
    column,
    unit && !column.includes(unit) && createElement("small", {}, ` ${unit}`),
  );
  const datalist =
    role === "category" &&
    createElement(
      "datalist",
      { id: `levels-${index}` },
      levels.slice(0, MAX_SUGGESTED_LEVELS).map((level) => createElement("option", { value: level })),
    );
  return {
    element: createElement("label", { class: role === "outcome" ? "outcome-field" : null }, caption, control, datalist),
    isChanged: () => control.value !== initialValue,
    readEntry: () => [
      column,
      control.value === "" ? null : control.type === "number" ? Number(control.value) : control.value,
    ],
  };
}

/** Binds the dialogs. Calls `onUpdate(result)` after a write, and `onErase(paragraphs, erasedIds)` after an erasure. */
export function initPatientForm(cohortPath, onUpdate, onErase) {
  const [lookupForm, dialog, eraseDialog] = ["patient-lookup", "patient", "erase-dialog"].map(getElement);
  let row = null;
  let etag = null;
  let fields = [];

  function fetchRow(patientId) {
    const query = patientId == null ? "" : `?${new URLSearchParams({ patient_id: patientId })}`;
    return callApiWithEtag("GET", `${cohortPath}/row${query}`);
  }

  /** Fetches the row again. Throws if the patient was erased, or if a column of `changes` was changed concurrently. */
  async function refreshRow(changes) {
    const response = await fetchRow(row.patient_id).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (response?.data.alias !== row.alias)
      throw new Error(
        "Nothing was saved, because this patient was erased, or their id changed, after you opened the row.",
      );
    const [base, remote] = [row, response.data].map(({ cells }) =>
      Object.fromEntries(cells.map(({ column, value }) => [column, value])),
    );
    const { conflicts } = mergeChanges(base, { ...base, ...changes }, remote);
    ({ data: row, etag } = response);
    if (conflicts.length) throw createConflictError(conflicts);
  }

  async function openDialog(patientId) {
    ({ data: row, etag } = await fetchRow(patientId));
    fields = row.cells.toSorted((a, b) => getSortKey(a) - getSortKey(b)).map(createField);
    getElement("patient-title").textContent = row.alias ? `Patient ${row.patient_id}` : "A new patient";
    getElement("patient-note").textContent = !row.alias
      ? "Leave empty whatever is missing or not yet known."
      : row.in_cohort
        ? `Doctors see this patient as ${row.alias}. Correcting a finding retires the answers that were given on it.`
        : "A filter keeps this row out of the cohort.";
    getElement("patient-fields").replaceChildren(...fields.map(({ element }) => element));
    getElement("erase").hidden = !row.alias;
    dialog.querySelector(".error").textContent = "";
    dialog.showModal();
    dialog.querySelector("input, select").focus();
  }

  addSubmitHandler(lookupForm, () => openDialog(lookupForm.elements.patient.value.trim()));
  getElement("add-patient").addEventListener("click", () => runFormAction(lookupForm, () => openDialog(null)));

  addSubmitHandler(dialog.querySelector("form"), async () => {
    const entries = fields.filter(({ isChanged }) => !row.alias || isChanged()).map(({ readEntry }) => readEntry());
    if (entries.length) {
      const changes = Object.fromEntries(entries);
      const writeRow = () =>
        callApiWithEtag(
          "POST",
          `${cohortPath}/rows?only_new=${!row.alias}`,
          { patients: [{ [row.id_column]: row.patient_id, ...changes }] },
          row.alias && etag,
        );
      onUpdate((await retryIfStale(writeRow, () => refreshRow(changes))).data);
    }
    dialog.close();
  });

  getElement("erase").addEventListener("click", () => {
    getElement("erase-dialog-title").textContent = `Erase patient ${row.patient_id}?`;
    getElement("whole-person").hidden = !row.same_person.length;
    getElement("whole-person").querySelector("span").textContent =
      `Also erase this person's ${formatCount(row.same_person.length, "other row")}`;
    eraseDialog.querySelector("form").reset();
    eraseDialog.showModal();
  });
  addSubmitHandler(eraseDialog.querySelector("form"), async () => {
    const isWholePerson = eraseDialog.querySelector("[name=whole_person]").checked;
    const result = await callApi("POST", `${cohortPath}/erasures`, {
      patient_id: row.patient_id,
      whole_person: isWholePerson,
    });
    eraseDialog.close();
    dialog.close();
    lookupForm.reset();
    history.replaceState(null, "", location.pathname);
    onErase(
      [
        createElement(
          "p",
          {},
          createElement(
            "strong",
            {},
            `Erased ${result.erased_ids.join(", ")}. The cohort has ${formatCount(result.patients, "patient")}.`,
          ),
        ),
        createElement(
          "p",
          {},
          `${formatCount(result.answers_deleted, "answer")} deleted, and ${result.answers_trimmed} kept without this patient.`,
        ),
      ],
      result.erased_ids,
    );
  });

  const requestedId = new URLSearchParams(location.search).get("patient");
  if (requestedId) runFormAction(lookupForm, () => openDialog(requestedId));
}
