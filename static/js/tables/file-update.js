// Updates rows from a file. A dry run is displayed first, and the update is stored only after confirmation.

import { createConfirmedUpload } from "../common/conditional-requests.js";
import { getElement } from "../common/dom.js";
import { addSubmitHandler, runFormAction } from "../common/forms.js";
import { renderUpdateResult } from "./update-result.js";

/** Binds the form. `onUpdate(result)` is called after an update is stored. */
export function initFileUpdate(cohortPath, onUpdate) {
  const [form, preview, actions] = ["rows-file", "rows-preview", "rows-actions"].map(getElement);
  const caption = form.querySelector(".drop-zone span");
  const defaultCaption = caption.textContent;
  const upload = createConfirmedUpload(`${cohortPath}/rows/file`, (result) => {
    preview.replaceChildren(...renderUpdateResult(result, false));
    actions.hidden = false;
  });

  function clearPreview() {
    upload.cancelUpload();
    preview.hidden = actions.hidden = true;
    caption.textContent = form.elements.file.files[0]?.name ?? defaultCaption;
    getElement("rows-sheet").hidden = !/\.xls[xm]?$/i.test(caption.textContent);
  }

  async function loadPreview() {
    clearPreview();
    if (!form.elements.file.files.length) return;
    preview.replaceChildren("Reading…");
    preview.hidden = false;
    await upload.previewUpload(new FormData(form)).catch((error) => {
      if (actions.hidden) preview.replaceChildren();
      throw error;
    });
  }

  form.elements.file.addEventListener("click", ({ target }) => {
    target.value = "";
    clearPreview();
  });
  form.addEventListener("change", () => runFormAction(form, loadPreview));
  addSubmitHandler(form, async () => {
    const result = await upload.applyUpload();
    form.reset();
    clearPreview();
    onUpdate(result);
  });
}
