// The list of answers that changes of the patients' data have invalidated, wholly or in part.

import { callApi } from "../common/api.js";
import { createElement, getElement } from "../common/dom.js";
import { formatCount, formatNumber } from "../common/format.js";

const CAUSE_DESCRIPTIONS = {
  corrected: "given on findings that were since corrected",
  "left the cohort": "about patients who were since filtered out",
  "no longer neighbours": "about patients who are no longer neighbours",
};

/** Fetches and renders the list. The panel is hidden if it is empty. */
export async function showStaleAnswers(cohortPath) {
  const panel = getElement("outdated");
  const report = await callApi("GET", `${cohortPath}/outdated-answers`).catch(() => null); // fails if there is no build
  panel.hidden = !report?.outdated.length;
  if (panel.hidden) return;
  const counts = Object.entries(report.counts).map(
    ([cause, count]) => `${formatNumber(count)} ${CAUSE_DESCRIPTIONS[cause]}`,
  );
  panel.querySelector("p").textContent = `Of ${formatCount(report.answers, "answer")}: ${counts.join("; ")}.`;
  panel
    .querySelector("tbody")
    .replaceChildren(
      ...report.outdated.map((answer) =>
        createElement(
          "tr",
          {},
          createElement("th", { scope: "row" }, answer.patient_id ?? "Filtered out"),
          createElement("td", {}, answer.doctor),
          createElement(
            "td",
            {},
            createElement(
              "span",
              { class: `badge ${answer.still_used ? "success" : "warning"}` },
              answer.still_used ? "In part" : "No",
            ),
          ),
          createElement("td", {}, answer.message),
        ),
      ),
    );
}
