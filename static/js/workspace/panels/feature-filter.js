// The controls that display more features on the cards: all of them, or those whose name contains a search text.

import { getElement } from "../../common/dom.js";
import { formatNumber } from "../../common/format.js";

const SEARCH_DEBOUNCE_MS = 200; // from the last keystroke to the request

/** Binds the controls to `queue.featureFilter`. */
export function initFeatureFilter({ state, queue, preferences }) {
  const [toggleButton, searchInput] = ["toggle-all-features", "search"].map(getElement);
  let debounceTimer;

  function renderControls() {
    const { question } = state;
    const { everything: isExpanded, search: searchText } = queue.featureFilter;
    getElement("feature-filter").hidden =
      !question || question.isPractice || !(question.left_out || isExpanded || searchText);
    if (!question) return;
    const omittedCount = formatNumber(question.left_out);
    toggleButton.hidden = Boolean(searchText);
    toggleButton.firstElementChild.textContent = isExpanded ? "Show fewer" : `Show more (${omittedCount})`;
    const hasNoMatch = searchText && !question.findings.length && !question.codes.length;
    const omittedNote =
      (isExpanded || searchText) && question.left_out ? `${omittedCount} more can be found by name.` : "";
    getElement("feature-filter-status").textContent = hasNoMatch
      ? "These patients have nothing by that name."
      : omittedNote;
  }

  function updateFilter(changes) {
    queue.featureFilter = { ...queue.featureFilter, ...changes };
    queue.syncWithServer({ refetch: true });
  }

  toggleButton.addEventListener("click", () => {
    const everything = !queue.featureFilter.everything;
    preferences.set("everything", everything);
    updateFilter({ everything });
  });
  searchInput.addEventListener("input", () => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => updateFilter({ search: searchInput.value.trim() }), SEARCH_DEBOUNCE_MS);
  });
  searchInput.addEventListener("keydown", ({ key, isComposing }) => {
    if (!isComposing && (key === "Enter" || key === "Escape")) searchInput.blur();
  });
  for (const source of [state, queue]) source.addEventListener("change", renderControls);
}
