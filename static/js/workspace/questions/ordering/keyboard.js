// Keyboard shortcuts. A button declares its shortcut in `data-key`; the other keys act on the focused card.

import { clearRank, moveAlias, setRank, toggleTie, toggleUnjudged } from "../../state/ordering.js";

const STEP_BY_KEY = { ArrowLeft: -1, ArrowRight: 1 };
const EDIT_BY_KEY = { 0: toggleUnjudged, t: toggleTie, Backspace: clearRank, Delete: clearRank };

/**
 * Returns the event's key, with letters in lower case, or undefined if the browser or the focused control handles it.
 */
export function getShortcutKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return undefined;
  if (target.matches("input[type=range]") ? /^(Arrow|Page)/.test(key) : target.matches("input, textarea, select"))
    return undefined;
  if ((key === "Enter" || key === " ") && target.matches("a, summary, button:not(.rank-button)")) return undefined;
  return key.length === 1 ? key.toLowerCase() : key;
}

/** Returns the function `(ordering, alias) => ordering` that is bound to `key`, or undefined. */
export function getEditForKey(key) {
  return /^[1-9]$/.test(key) ? (ordering, alias) => setRank(ordering, alias, Number(key)) : EDIT_BY_KEY[key];
}

/** Returns whether `key` is a card shortcut, after applying it. */
function handleCardKey(board, key, hasShift) {
  const step = STEP_BY_KEY[key];
  if (step && hasShift) board.applyKeyboardEdit((ordering, alias) => moveAlias(ordering, alias, step));
  else if (step) {
    const aliases = board.cards.map((card) => card.dataset.alias);
    board.focusCard(aliases.at(board.focusedAlias ? (aliases.indexOf(board.focusedAlias) + step) % aliases.length : 0));
  } else if (getEditForKey(key)) board.applyKeyboardEdit(getEditForKey(key));
  else return false;
  return true;
}

/** Attaches the document's keyboard and focus listeners. */
export function initKeyboard({ state, board }) {
  document.addEventListener("keydown", (event) => {
    const key = getShortcutKey(event);
    if (!key) return;
    const dialog = document.querySelector("dialog[open]");
    const buttons = [...(dialog ?? document).querySelectorAll("[data-key]")];
    const button = buttons.find(
      (candidate) => candidate.dataset.key === key && !candidate.closest("[hidden], dialog:not([open])"),
    );
    if (button && (!event.repeat || "repeats" in button.dataset)) button.click();
    if (button || (!dialog && state.question && handleCardKey(board, key, event.shiftKey))) event.preventDefault();
  });

  // A clicked button or card does not take the focus, so that Enter still submits and digits still rank the same card.
  document.addEventListener("mousedown", (event) => {
    if (!event.target.closest("button, .card")) return;
    event.preventDefault();
    if (document.activeElement.matches(".workspace input")) document.activeElement.blur();
  });
}
