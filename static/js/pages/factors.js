// Entry module of the Factors tab: starts and tracks a ranking, and rebuilds the model on the selected factors.

import { callApi } from "../common/api.js";
import { getElement } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { addSubmitHandler, runFormAction } from "../common/forms.js";
import { trackJob } from "../common/polling.js";

const [rankingForm, selectionForm, progressPanel] = ["ranking", "factor-selection", "progress"].map(getElement);
const { path: factorsPath, state: rankingState } = rankingForm.dataset;
let activeTracker = null;

function showProgress() {
  progressPanel.hidden = false;
  activeTracker ??= trackJob(progressPanel, factorsPath, () => progressPanel.hidden || location.reload()).finally(
    () => (activeTracker = null),
  );
}

async function startRanking() {
  const fields = rankingForm.elements;
  await callApi("POST", factorsPath, {
    outcome: fields.outcome.value,
    criterion: fields.criterion.value,
    beta: fields.beta.valueAsNumber,
    top: fields.top.valueAsNumber,
    set_aside: fields.set_aside.checked,
  });
  showProgress();
}

async function cancelRanking() {
  progressPanel.hidden = true; // prevents the reload, which would restart a cohort's first ranking
  await callApi("DELETE", `${factorsPath}/job`);
}

addSubmitHandler(rankingForm, startRanking);
rankingForm.elements.criterion.addEventListener("change", ({ target }) => {
  rankingForm.elements.beta.closest("label").hidden = target.value !== "mifs";
});
progressPanel.querySelector("button").addEventListener("click", () => runFormAction(rankingForm, cancelRanking));
if (rankingState === "running") showProgress();
if (rankingState === "new") runFormAction(rankingForm, startRanking);

const listSelectedFeatures = () => new FormData(selectionForm).getAll("features");
const criteriaCells = [...document.querySelectorAll("[data-feature]")];

function renderSelection() {
  const features = listSelectedFeatures();
  const button = selectionForm.querySelector("button");
  button.disabled = !features.length;
  button.textContent = `Build on ${formatCount(features.length, "factor")}`;
  for (const cell of criteriaCells) cell.classList.toggle("selected", features.includes(cell.dataset.feature));
}

function selectTopFactors(factorCount) {
  for (const label of selectionForm.querySelectorAll("[data-count]")) label.textContent = factorCount;
  selectionForm.querySelectorAll("[data-stability]").forEach((row, index) => {
    row.querySelector("input").checked = index < factorCount;
    const meter = row.querySelector(".stability");
    if (!meter) return;
    const percent = 100 * row.dataset.stability.split(" ")[factorCount - 1];
    meter.querySelector("rect").setAttribute("width", percent);
    meter.querySelector("span").textContent = `${Math.round(percent)}%`;
  });
}

if (selectionForm) {
  selectionForm.addEventListener("input", ({ target }) => {
    if (target.name === "count") selectTopFactors(target.valueAsNumber);
    renderSelection();
  });
  addSubmitHandler(selectionForm, async () => {
    await callApi("PUT", `${factorsPath}/kept`, { features: listSelectedFeatures() });
    scrollTo(0, 0);
    location.reload();
  });
  document.querySelector("table.criteria").addEventListener("pointerover", ({ target }) => {
    for (const cell of criteriaCells) cell.classList.toggle("hovered", cell.dataset.feature === target.dataset.feature);
  });
  renderSelection();
}
