// Entry module of the Concepts tab: starts rule learning, and toggles the forms that rename groups.

import { callApi } from "../common/api.js";
import { getElement } from "../common/dom.js";
import { addSubmitHandler } from "../common/forms.js";

const form = document.querySelector("[data-learn]");
if (form) {
  addSubmitHandler(form, async () => {
    const fields = new FormData(form);
    const kinds = fields.getAll("kinds");
    await callApi("POST", form.dataset.learn, {
      ...form.elements.target.selectedOptions[0].dataset,
      gap_days: Number(fields.get("gap_days")),
      margin: fields.get("margin") / 100,
      groups: kinds.length > 0,
      kinds: kinds.length ? kinds : null,
      in_model: fields.has("in_model"),
    });
    scrollTo(0, 0);
    location.reload();
  });
}

for (const button of document.querySelectorAll(".group [aria-controls]")) {
  button.addEventListener("click", () => {
    const renameForm = getElement(button.getAttribute("aria-controls"));
    renameForm.hidden = !renameForm.hidden;
    button.setAttribute("aria-expanded", !renameForm.hidden);
    renameForm.querySelector("input").select();
  });
}
