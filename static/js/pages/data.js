// Entry module of the Data tab: updates of the cohort's rows, and the editor of its import plan.

import { callApi } from "../common/api.js";
import { createElement, getElement } from "../common/dom.js";
import { addSubmitHandler, runFormAction } from "../common/forms.js";
import { waitForJob } from "../common/polling.js";
import { initFileUpdate } from "../tables/file-update.js";
import { initPatientForm } from "../tables/patient-form.js";
import { createPlanEditor } from "../tables/plan/editor.js";
import { createPlanStore } from "../tables/plan/store.js";
import { showStaleAnswers } from "../tables/stale-answers.js";
import { renderUpdateResult } from "../tables/update-result.js";

const cohortPath = `/cohorts/${getElement("data").dataset.cohort}`;
const editor = createPlanEditor((plan) => callApi("POST", `${cohortPath}/preview`, plan));
const planStore = createPlanStore(cohortPath, editor);

async function showPlan() {
  try {
    await planStore.loadPlan();
    getElement("loading").hidden = true;
    getElement("plan").hidden = false;
  } catch (error) {
    getElement("loading").className = "error";
    getElement("loading").textContent = error.message;
  }
}

/** Displays `elements`, which describe an update, and tracks the build that it queued. */
async function showResult(elements) {
  const panel = getElement("update-result");
  const buildStatus = createElement("p", { class: "muted" }, "Rebuilding…");
  panel.replaceChildren(...elements, buildStatus);
  panel.hidden = false;
  panel.scrollIntoView({ block: "nearest" });
  buildStatus.textContent = await waitForJob(
    cohortPath,
    ({ stage }) => (buildStatus.textContent = `Rebuilding: ${stage.toLowerCase()}…`),
  ).then(
    ({ error }) => (error ? `The build failed. ${error}` : "The risks are up to date."),
    (error) => error.message,
  );
  await showStaleAnswers(cohortPath);
}

function handleRowUpdate(result) {
  editor.editPlan(); // refreshes the preview, and keeps unsaved edits
  showResult(renderUpdateResult(result, true));
}

function handleErasure(elements, erasedIds) {
  runFormAction(getElement("plan-form"), () => planStore.rebasePlan(erasedIds)); // a filter may contain an erased id
  showResult(elements);
}

initFileUpdate(cohortPath, handleRowUpdate);
initPatientForm(cohortPath, handleRowUpdate, handleErasure);
addSubmitHandler(getElement("plan-form"), async () => {
  showResult(renderUpdateResult(await planStore.savePlan(), true, "The plan is saved."));
});

showPlan();
waitForJob(cohortPath)
  .catch(() => {})
  .then(() => showStaleAnswers(cohortPath));
