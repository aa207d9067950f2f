// Entry module of every page: binds the behavior that templates declare in data attributes.

import { disableImplicitSubmission, initApiForm } from "../common/forms.js";
import { trackJob, trackOutdatedResult, waitForJob } from "../common/polling.js";

const bindElements = (selector, bindElement) =>
  document.querySelectorAll(selector).forEach((element) => bindElement(element));

bindElements("form[data-api]", initApiForm);
bindElements("form[data-explicit-submit]", disableImplicitSubmission);
bindElements("[data-close-dialog]", (button) => (button.onclick = () => button.closest("dialog").close()));
bindElements("[data-reload-after-job]", (panel) =>
  trackJob(panel, panel.dataset.reloadAfterJob, () => location.reload()),
);
bindElements("[data-remove-after-job]", (notice) =>
  waitForJob(notice.dataset.removeAfterJob).then(
    ({ error }) => error || notice.remove(),
    () => {},
  ),
);
bindElements("[data-show-if-outdated]", (notice) => trackOutdatedResult(notice, notice.dataset.showIfOutdated));
