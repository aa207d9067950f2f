// Selection of event files, a zip archive or a directory, through a dialog or by drag and drop.

import { runFormAction } from "../common/forms.js";

const callAsPromise = (object, method) => new Promise((resolve, reject) => object[method](resolve, reject));

/** Resolves to the `[path, file]` pairs of a FileSystemEntry, recursively. */
async function listFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await callAsPromise(entry, "file")]];
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await callAsPromise(reader, "readEntries")).length;) {
    for (const child of batch) files.push(...(await listFiles(child)));
  }
  return files;
}

/** Binds the form's file inputs. `uploadFiles(formData, suggestedName)` resolves to the status text to display. */
export function initFilePicker(form, uploadFiles) {
  const [nameElement, statusElement] = ["names", "status"].map((suffix) => form.querySelector(`[data-file-${suffix}]`));

  const handleFiles = (filesPromise) =>
    runFormAction(form, async () => {
      const files = await filesPromise;
      if (!files.length) return;
      const body = new FormData();
      for (const [path, file] of files) body.append("file", file, path);
      const [rootName, ...subpath] = files[0][0].split("/");
      const hasSingleRoot = subpath.length > 0 || files.length === 1;
      nameElement.textContent = hasSingleRoot ? rootName : `${files.length} files`;
      nameElement.parentElement.classList.add("filled");
      statusElement.textContent = "Reading…";
      const suggestedName = hasSingleRoot ? rootName.replace(/\.zip$/i, "") : "";
      statusElement.textContent = await uploadFiles(body, suggestedName).finally(
        () => (statusElement.textContent = ""),
      );
    });

  for (const input of [form.elements.files, form.elements.directory]) {
    input.addEventListener("change", () => {
      handleFiles([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
      input.value = ""; // so that selecting the same files again fires `change`
    });
  }
  form.elements.files.addEventListener("drop", (event) => {
    event.preventDefault();
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    handleFiles(Promise.all(entries.map(listFiles)).then((lists) => lists.flat()));
  });
}
