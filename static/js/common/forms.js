// Form submission through the REST API.

import { buildUrl, callApi } from "./api.js";
import { createElement, getElement } from "./dom.js";

/** Runs `action` with the form's buttons disabled. If it throws, the form displays the error's message. */
export async function runFormAction(form, action) {
  const errorElement =
    form.querySelector(".error") ?? form.appendChild(createElement("p", { class: "error", role: "alert" }));
  const buttons = [...form.querySelectorAll("button:enabled")];
  errorElement.textContent = "";
  for (const button of buttons) button.disabled = true;
  try {
    await action();
  } catch (error) {
    errorElement.textContent = error.message;
    errorElement.scrollIntoView({ block: "nearest" });
  } finally {
    for (const button of buttons) button.disabled = false;
  }
}

/**
 * Replaces native submission with `action`, after the user accepts the form's `data-confirm` message, if it has one.
 */
export function addSubmitHandler(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!form.dataset.confirm || confirm(form.dataset.confirm)) runFormAction(form, action);
  });
}

/** Resolves when the dialog is closed. */
function showSecret(title, secret) {
  const dialog = getElement("secret");
  const input = dialog.querySelector("input");
  dialog.querySelector("h2").textContent = title;
  input.value = secret;
  dialog.querySelector("[data-copy]").onclick = async ({ target }) => {
    input.select();
    await navigator.clipboard.writeText(secret);
    target.textContent = "Copied";
  };
  dialog.showModal();
  input.select();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

/** Submits `<form data-api="METHOD /path">` as JSON, and then reloads the page or goes to its `data-redirect`. */
export function initApiForm(form) {
  addSubmitHandler(form, async () => {
    const [method, path] = form.dataset.api.split(" ");
    const result = await callApi(
      method,
      path,
      method === "DELETE" ? undefined : Object.fromEntries(new FormData(form)),
    );
    if (result?.link) await showSecret(`Send this link to ${result.name}`, result.link);
    if (result?.token) await showSecret("Your new token", result.token);
    if (form.dataset.redirect) location.assign(buildUrl(form.dataset.redirect));
    else location.reload();
  });
}

/** Prevents Enter in a field from submitting `form`. */
export function disableImplicitSubmission(form) {
  // A disabled first submit button blocks implicit submission, and Enter in a text field still fires `change`.
  form.prepend(createElement("button", { disabled: true, hidden: true }));
  // From a checkbox or radio button, Chromium activates the next submit button instead.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("[type=checkbox], [type=radio]")) event.preventDefault();
  });
}
