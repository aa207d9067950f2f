// Entry module of the Dashboard: updates the quality estimate, automatically if it is due, and exports the report.

import { buildUrl, callApi } from "../common/api.js";
import { getElement } from "../common/dom.js";
import { addSubmitHandler, runFormAction } from "../common/forms.js";
import { pollResult, renderProgress, waitForJob } from "../common/polling.js";

const [form, progressPanel] = ["estimate-form", "progress"].map(getElement);
const cohortPath = `/cohorts/${form.dataset.cohort}`;
const qualityPath = `${cohortPath}/quality`;
let pendingEstimate = null;
let refreshCount = 0;

/** Replaces each [data-refreshed] element. A reload would start another estimate if answers have arrived since. */
async function refreshFigures() {
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  for (const element of document.querySelectorAll("[data-refreshed]"))
    element.replaceWith(page.getElementById(element.id) ?? element);
  refreshCount += 1;
}

async function runEstimate() {
  await callApi("POST", qualityPath);
  form.hidden = progressPanel.hidden = false;
  const { error } = await waitForJob(qualityPath, (progress) => renderProgress(progressPanel, progress)).finally(
    () => (progressPanel.hidden = true),
  );
  if (error) throw new Error(`Quality could not be estimated. ${error}`);
  await refreshFigures();
  form.hidden = !("outdated" in getElement("quality").dataset);
}

const estimateQuality = () => (pendingEstimate ??= runEstimate().finally(() => (pendingEstimate = null)));

/** Resolves to whether another tab or account has outdated or replaced the displayed estimate. */
async function hasEstimateChanged() {
  if (pendingEstimate) return false;
  const initialRefreshCount = refreshCount;
  const status = await callApi("GET", qualityPath).catch((error) => {
    if (error.status !== 409) throw error;
    return {}; // the cohort has no build, so the page is replaced
  });
  if (pendingEstimate || refreshCount !== initialRefreshCount) return false;
  const { dataset } = getElement("quality");
  const isReplaced = String(status.estimate?.model_version ?? "") !== dataset.estimateVersion;
  return isReplaced || status.outdated !== "outdated" in dataset;
}

addSubmitHandler(form, estimateQuality);
if ("due" in form.dataset) runFormAction(form, estimateQuality);
pollResult(hasEstimateChanged);

addSubmitHandler(getElement("report"), async () => {
  await estimateQuality();
  const { error } = await callApi("GET", cohortPath);
  if (error) throw new Error("The last build failed, so the model lacks the latest changes. Rebuild it first.");
  location.assign(buildUrl(`/api/v1${cohortPath}/report`));
});
