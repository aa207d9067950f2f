// A dialog that displays one neighbor enlarged beside the query patient, with controls to rank it and to go to the
// next.

import { createElement, getElement } from "../../../common/dom.js";
import { isRanked, sortAliases, toggleRank } from "../../state/ordering.js";
import { createScanFrame } from "../../viewer/slice-renderer.js";
import { createLabelCells, createRows, createValueCells } from "../cells.js";
import { getEditForKey, getShortcutKey } from "./keyboard.js";
import { formatRank } from "./rank-format.js";

function createColumn(className, title, cells) {
  return createElement(
    "div",
    { class: `column ${className}` },
    createElement("div", { class: "head" }, createElement("b", {}, title)),
    cells,
  );
}

/** Returns the scans, if there are any, and the grid of values, if it has rows. */
function createComparison(question, alias) {
  const cards = [question.patient, question.neighbors.find((card) => card.alias === alias)];
  const rows = createRows(question);
  const grid = createElement(
    "div",
    { class: "board", tabindex: 0, role: "group", "aria-label": "Findings" },
    createColumn("row-labels", "", createLabelCells(rows)),
    cards.map((card, index) => createColumn(index ? "" : "query", card.alias, createValueCells(rows, card))),
  );
  grid.style.setProperty("--row-count", rows.length);
  const figures = cards.map((card, index) => {
    const frame = createScanFrame(question, card);
    return (
      frame &&
      createElement(
        "figure",
        {},
        createElement("figcaption", {}, index ? card.alias : `This patient, ${card.alias}`),
        frame,
      )
    );
  });
  return [...figures, rows.length && grid].filter(Boolean);
}

/** Binds the dialog to the board's compare buttons and to `state`. */
export function initComparisonDialog({ state, board, viewer }) {
  const [dialog, body, title, toolbar] = ["comparison", "comparison-body", "comparison-title", "viewer"].map(
    getElement,
  );
  let aliases; // in their order when the dialog opened, so that ranking does not change the navigation
  let currentAlias;

  function openDialog(initialAlias) {
    if (!state.question) return;
    aliases = sortAliases(state.ordering, state.aliases);
    body.before(toolbar);
    dialog.showModal();
    showNeighbor(initialAlias ?? state.pendingAliases[0] ?? aliases[0]);
  }

  function showNeighbor(alias) {
    currentAlias = alias;
    body.replaceChildren(...createComparison(state.question, alias));
    dialog.focus();
    viewer.updateView();
    renderHeader();
  }

  function renderHeader() {
    if (!dialog.open) return;
    title.textContent = `${currentAlias}: ${formatRank(state.ordering, currentAlias)}`;
    getElement("comparison-position").textContent = `${aliases.indexOf(currentAlias) + 1} of ${aliases.length}`;
    getElement("comparison-rank").firstElementChild.textContent = isRanked(state.ordering, currentAlias)
      ? "Take the rank away"
      : "Rank next";
  }

  const showAdjacentNeighbor = (step) =>
    showNeighbor(aliases.at((aliases.indexOf(currentAlias) + step) % aliases.length));

  board.element.addEventListener("click", ({ target }) => {
    if (target.closest("[data-card-action=compare]")) openDialog(target.closest(".card").dataset.alias);
  });
  getElement("compare").addEventListener("click", () => openDialog(board.focusedAlias));
  getElement("comparison-previous").addEventListener("click", () => showAdjacentNeighbor(-1));
  getElement("comparison-next").addEventListener("click", () => showAdjacentNeighbor(1));
  getElement("comparison-rank").addEventListener("click", () => state.applyEdit(toggleRank, currentAlias));
  dialog.addEventListener("keydown", (event) => {
    const edit = getEditForKey(getShortcutKey(event));
    if (edit) state.applyEdit(edit, currentAlias);
  });
  dialog.addEventListener("close", () => {
    if (dialog.open) return; // reopened before this event was dispatched
    board.element.before(toolbar);
    body.replaceChildren();
    title.textContent = "";
    board.focusCard(currentAlias);
  });
  state.addEventListener("change", renderHeader);
  state.addEventListener("beforeopen", () => dialog.close());
  state.addEventListener("update", () => {
    if (!dialog.open) return;
    aliases = aliases.filter((alias) => state.aliases.includes(alias));
    if (aliases.includes(currentAlias)) showNeighbor(currentAlias);
    else dialog.close();
  });
}
