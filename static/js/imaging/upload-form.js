// Uploads scans in batches, and tracks the job that processes them.

import { callApi } from "../common/api.js";
import { formatNumber } from "../common/format.js";
import { addSubmitHandler } from "../common/forms.js";
import { trackJob } from "../common/polling.js";

const MAX_BATCH_FILE_COUNT = 500; // files in one request
const TARGET_BATCH_BYTES = 64 * 2 ** 20; // a request takes no further file once it has reached this size

function splitIntoBatches(files) {
  const batches = [];
  let remainingBytes = 0;
  for (const file of files) {
    if (remainingBytes <= 0 || batches.at(-1).length === MAX_BATCH_FILE_COUNT) {
      batches.push([]);
      remainingBytes = TARGET_BATCH_BYTES;
    }
    batches.at(-1).push(file);
    remainingBytes -= file.size || 1;
  }
  return batches;
}

/** Binds the form, and tracks the job in `progressPanel` if that is visible. */
export function initUploadForm(form, progressPanel) {
  const statusElement = form.querySelector("[role=status]");
  const scansPath = `/cohorts/${form.dataset.cohort}/scans`;
  const listSelectedFiles = () => [...form.elements.files.files, ...form.elements.directory.files];

  form.addEventListener("change", () => {
    const files = listSelectedFiles();
    const description = files.length === 1 ? files[0].name : `${formatNumber(files.length)} files`;
    const totalBytes = files.reduce((sum, file) => sum + file.size, 0);
    statusElement.textContent = files.length ? `${description}, ${(totalBytes / 1e6).toFixed(1)} MB` : "";
  });

  addSubmitHandler(form, async () => {
    const batches = splitIntoBatches(listSelectedFiles());
    if (!batches.length) throw new Error("Choose files or a folder first.");
    let upload;
    for (const [index, batch] of batches.entries()) {
      statusElement.textContent = `Sending${batches.length > 1 ? ` part ${index + 1} of ${batches.length}` : ""}… Keep this page open.`;
      const body = new FormData();
      for (const file of batch) body.append("file", file, file.webkitRelativePath || file.name);
      body.set("modality", form.elements.modality.value.trim());
      body.set("replace", form.elements.replace.checked);
      body.set("more", index + 1 < batches.length);
      if (upload) body.set("continues", upload.id);
      upload = await callApi("POST", `${scansPath}/uploads`, body).finally(() => (statusElement.textContent = ""));
    }
    location.assign(location.pathname);
  });

  let hasUnsavedInput = false;
  document.addEventListener("input", () => (hasUnsavedInput = true));

  function showJobResult() {
    if (!hasUnsavedInput) return location.reload();
    progressPanel.querySelector("progress").value = 1;
    progressPanel.querySelector("[role=status]").textContent = "Done. Reload the page to see the result.";
  }

  if (!progressPanel.hidden) trackJob(progressPanel, `${scansPath}/progress`, showJobResult);
}
