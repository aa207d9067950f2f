// The editor of an import plan, with a live preview of the table. Its markup is in templates/plan.html.

import { createElement, getElement } from "../../common/dom.js";
import { formatCount } from "../../common/format.js";
import { waitMs } from "../../common/polling.js";
import { initColumnTable } from "./column-table.js";
import { PlanDraft } from "./draft.js";
import { initFilterList } from "./filters.js";
import { initRoleFields } from "./roles.js";
import { initWarningList } from "./warnings.js";

const PREVIEW_DEBOUNCE_MS = 200; // from the last edit to the preview request

/**
 * Returns the editor. `fetchPreview(plan)` resolves to a preview. `renderOutcomeFields(outcome)` may return an element.
 */
export function createPlanEditor(fetchPreview, renderOutcomeFields = () => null) {
  const [container, statusElement, errorElement] = ["plan", "plan-status", "plan-error"].map(getElement);
  let pendingPreview = Promise.resolve();
  let editCount = 0;

  const editor = {
    plan: new PlanDraft(),
    preview: null,

    /** Displays `preview`, and replaces the plan with the one that produced it. */
    showPreview(preview) {
      editCount += 1;
      editor.plan = new PlanDraft(preview.plan);
      renderEditor(preview);
    },

    /** Rebinds every control to `draft` immediately, and then requests its preview. */
    replacePlan(draft) {
      editor.plan = draft;
      renderEditor(editor.preview);
      editor.editPlan();
    },

    /** Calls `edit(plan)`, and requests a new preview. At most one request is in flight. */
    editPlan(edit = () => {}) {
      edit(editor.plan);
      const editNumber = (editCount += 1);
      container.setAttribute("aria-busy", "true");
      statusElement.textContent = "Checking…";
      pendingPreview = pendingPreview.then(async () => {
        await waitMs(PREVIEW_DEBOUNCE_MS);
        if (editNumber !== editCount) return;
        try {
          const preview = await fetchPreview(editor.plan);
          if (editNumber === editCount) renderEditor(preview);
        } catch (error) {
          if (editNumber === editCount) renderEditor(editor.preview, error.message);
        }
      });
    },

    /** Resolves when the displayed preview is that of the current plan. */
    waitForPreview: () => pendingPreview,
  };
  const sectionRenderers = [
    initRoleFields(editor, renderOutcomeFields),
    initWarningList(editor),
    initColumnTable(editor),
    initFilterList(editor),
  ];

  function renderEditor(preview, errorMessage = "") {
    editor.preview = preview;
    const previousFocus = document.activeElement;
    for (const renderSection of sectionRenderers) renderSection();
    const focusTarget = previousFocus?.isConnected
      ? previousFocus
      : container.querySelector(`[data-key="${CSS.escape(previousFocus?.dataset.key)}"]`);
    if (focusTarget !== document.activeElement) focusTarget?.focus({ preventScroll: true });

    const featureCount = preview.columns.filter(
      ({ used, role }) => used && ["number", "category", "date"].includes(role),
    ).length;
    const heldOutCount = preview.columns.filter((column) => column.held_out).length;
    const issueCount = preview.doubts.length + preview.columns.filter((column) => column.problem).length;
    statusElement.replaceChildren(
      `${formatCount(preview.patients, "patient")} · ${formatCount(featureCount, "column")} compared`,
    );
    if (heldOutCount) statusElement.append(` · ${heldOutCount} held out`);
    if (issueCount)
      statusElement.append(" · ", createElement("a", { href: "#plan-warnings" }, `${issueCount} to check`));
    errorElement.textContent = errorMessage;
    container.removeAttribute("aria-busy");
  }

  return editor;
}
