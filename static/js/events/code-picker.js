// A multi-select search field for event codes.

import { createElement } from "../common/dom.js";
import { formatCount } from "../common/format.js";

const SEARCH_DEBOUNCE_MS = 150; // from the last keystroke to the request

/**
 * Returns `{ getCodes, getNames, setCodes }`. `searchCodes(text)` resolves to matches. `onChange()` follows a user's
 * edit.
 */
export function createCodePicker(container, searchCodes, onChange) {
  const input = container.querySelector("input");
  const matchList = createElement("div", { class: "matches" });
  const selectionList = createElement("div", { class: "selected row" });
  container.append(matchList, selectionList);
  let selection = new Map(); // names by code
  let debounceTimer, latestRequest;

  function renderSelection() {
    selectionList.replaceChildren(
      ...[...selection].map(([code, name]) =>
        createElement(
          "button",
          {
            type: "button",
            title: code,
            "aria-label": `Remove ${name}`,
            onclick: () => editSelection(() => selection.delete(code)),
          },
          `${name} ×`,
        ),
      ),
    );
  }

  function editSelection(edit) {
    edit();
    closeMatches();
    input.value = "";
    input.focus();
    renderSelection();
    onChange();
  }

  function closeMatches() {
    clearTimeout(debounceTimer);
    latestRequest = null;
    matchList.replaceChildren();
  }

  function createOption(match) {
    const members = match.includes.length
      ? ` · ${formatCount(match.codes, "code")}: ${match.includes.join("; ")}${match.codes > match.includes.length ? "; …" : ""}`
      : "";
    const name = match.code.endsWith("*") ? match.code : match.name;
    return createElement(
      "button",
      { type: "button", onclick: () => editSelection(() => selection.set(match.code, name)) },
      createElement("span", {}, match.name),
      createElement("small", {}, formatCount(match.patients, "patient")),
      createElement("small", {}, `${match.kind}${match.code === match.name ? "" : ` ${match.code}`}${members}`),
    );
  }

  async function loadMatches() {
    const request = (latestRequest = searchCodes(input.value));
    const options = await request.then(
      (matches) => matches.map(createOption),
      (error) => [createElement("p", { class: "error" }, error.message)],
    );
    if (request === latestRequest)
      matchList.replaceChildren(
        ...(options.length ? options : [createElement("p", { class: "muted" }, "No event has such a code.")]),
      );
  }

  input.addEventListener("input", (event) => {
    event.stopPropagation(); // the search text is not part of the design
    closeMatches();
    if (input.value.trim()) debounceTimer = setTimeout(loadMatches, SEARCH_DEBOUNCE_MS);
  });
  container.addEventListener("keydown", (event) => {
    const focusTargets = [input, ...matchList.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) focusTargets[focusTargets.indexOf(event.target) + step]?.focus();
    else if (event.key === "Enter" && event.target === input) focusTargets[1]?.click();
    else if (event.key === "Escape") editSelection(() => {});
    else return;
    event.preventDefault();
  });

  return {
    getCodes: () => [...selection.keys()],
    getNames: () => [...selection.values()],
    setCodes(codes) {
      selection = new Map(codes.map((code) => [code, code]));
      closeMatches();
      renderSelection();
    },
  };
}
