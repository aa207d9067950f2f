// The board: a column for the query patient, followed by the neighbors' cards in the order of their ranks.

import { createElement, getElement } from "../../../common/dom.js";
import { clampNumber } from "../../../common/numbers.js";
import { isTied, sortAliases, toggleRank, toggleTie, toggleUnjudged } from "../../state/ordering.js";
import { createScanFrame } from "../../viewer/slice-renderer.js";
import { createLabelCells, createRows, createValueCells } from "../cells.js";
import { createScreenReaderText, createSymbol } from "../labels.js";
import { formatRank, formatRankBadge } from "./rank-format.js";

const REORDER_ANIMATION_MS = 170; // duration of a card's move to its new position
const MAX_GALLERY_COLUMNS = 5; // cards per row in the layout with large scans

export class Board {
  element = getElement("board");
  /** On a phone few cards are visible at once, so they keep their positions, and rank-list.js displays the ordering. */
  phoneQuery = matchMedia("(max-width: 640px)");
  #reducedMotionQuery = matchMedia("(prefers-reduced-motion: reduce)");
  #liveRegion = getElement("live-region");
  #hadKeyboardFocus = false; // when the previous question was closed
  #state;
  #viewer;

  /** Construct it before any other listener of `state`, since those may read the rendered cards. */
  constructor({ state, viewer }) {
    this.#state = state;
    this.#viewer = viewer;
    state.addEventListener("beforeopen", () => {
      if (state.question) this.#hadKeyboardFocus = Boolean(this.element.querySelector(":focus-visible"));
    });
    state.addEventListener("open", () => this.#showQuestion());
    state.addEventListener("update", () => {
      this.#liveRegion.textContent = "";
      this.#renderQuestion();
    });
    state.addEventListener("reorder", ({ detail: { alias } }) => {
      this.#arrangeCards();
      if (alias) this.#liveRegion.textContent = `${alias}: ${formatRank(state.ordering, alias)}`;
    });
    this.phoneQuery.addEventListener("change", () => state.question && this.#arrangeCards());
    this.element.addEventListener("click", (event) => this.#handleClick(event));
  }

  /** The card elements, in display order. */
  get cards() {
    return [...this.element.querySelectorAll(".card")];
  }

  get focusedAlias() {
    return document.activeElement?.closest(".card")?.dataset.alias;
  }

  /** Returns the card element of `alias`, or undefined. */
  findCard(alias) {
    return this.cards.find((card) => card.dataset.alias === alias);
  }

  focusCard(alias, options) {
    this.findCard(alias)?.querySelector(".rank-button").focus(options);
  }

  /**
   * Applies `edit(ordering, alias)`. If the card was pending and no longer is, the next pending card gets the focus.
   */
  applyKeyboardEdit(edit, alias = this.focusedAlias ?? this.#state.pendingAliases[0]) {
    if (!alias) return;
    const pendingBefore = this.#state.pendingAliases;
    this.#state.applyEdit(edit, alias);
    const pendingAfter = this.#state.pendingAliases;
    const isResolved = pendingBefore.includes(alias) && !pendingAfter.includes(alias);
    this.focusCard((isResolved && (pendingBefore[pendingBefore.indexOf(alias) + 1] ?? pendingAfter[0])) || alias);
  }

  #handleClick({ target, detail: clickCount, shiftKey }) {
    const alias = target.closest(".card")?.dataset.alias;
    const action = target.closest("[data-card-action]")?.dataset.cardAction;
    // The second click of a double click would hit whichever card has moved under the pointer.
    if (!alias || action === "compare" || clickCount > 1) return;
    const edit = { tie: toggleTie, unjudged: toggleUnjudged }[action] ?? (shiftKey ? toggleTie : toggleRank);
    const isKeyboardClick = clickCount === 0;
    if (isKeyboardClick) this.applyKeyboardEdit(edit, alias);
    else this.#state.applyEdit(edit, alias);
  }

  #showQuestion() {
    const { question, ordering } = this.#state;
    this.element.hidden = !question;
    if (question) {
      this.#renderQuestion();
      this.element.scrollLeft = 0;
      if (this.#hadKeyboardFocus) this.focusCard(sortAliases(ordering, this.#state.aliases)[0]);
    } else {
      this.element.replaceChildren();
      delete this.element.dataset.question;
      this.#viewer.setQuestion(null);
    }
    this.#liveRegion.textContent = question ? `Who is most like ${question.patient.alias}?` : "";
  }

  #renderQuestion() {
    const { focusedAlias } = this;
    renderColumns(this.element, this.#state.question);
    this.#viewer.setQuestion(this.#state.question);
    this.#arrangeCards({ animate: false });
    this.focusCard(focusedAlias);
  }

  #arrangeCards({ animate = true } = {}) {
    const { ordering, aliases } = this.#state;
    const { focusedAlias } = this;
    const sortedCards = (this.phoneQuery.matches ? aliases : sortAliases(ordering, aliases)).map((alias) =>
      this.findCard(alias),
    );
    const origins =
      animate && !this.#reducedMotionQuery.matches ? sortedCards.map((card) => card.getBoundingClientRect()) : [];
    sortedCards.forEach((card, index) => {
      card.getAnimations().forEach((animation) => animation.cancel());
      if (card !== this.cards[index]) this.cards[index].before(card);
      renderCardRank(card, ordering, sortedCards[index - 1]);
    });
    this.focusCard(focusedAlias, { preventScroll: true });
    origins.forEach((origin, index) => animateMove(sortedCards[index], origin));
  }
}

function animateMove(card, origin) {
  const { left, top } = card.getBoundingClientRect();
  if (left === origin.left && top === origin.top) return;
  card.animate(
    { translate: [`${origin.left - left}px ${origin.top - top}px`, "0 0"] },
    { duration: REORDER_ANIMATION_MS, easing: "ease-out" },
  );
}

function createActionButton(action, symbol, label, key) {
  return createElement(
    "button",
    { "data-card-action": action, tabindex: -1, "aria-label": label, title: `${label} (${key})` },
    symbol,
  );
}

function createCard(question, rows, card) {
  const rankButton = createElement(
    "button",
    { class: "rank-button" },
    createSymbol("", "rank"),
    createElement("b", {}, card.alias),
    createScreenReaderText(""),
  );
  const actions = createElement(
    "div",
    { class: "card-actions" },
    createActionButton("tie", "=", "Tie with the one before", "T"),
    createActionButton("unjudged", "?", "Can't judge", "0"),
    createActionButton("compare", "⤢", "Compare side by side", "C"),
  );
  return createElement(
    "div",
    { class: "column card", role: "group", "aria-label": card.alias, "data-alias": card.alias },
    createElement("div", { class: "head" }, rankButton, actions, createScanFrame(question, card)),
    createValueCells(rows, card),
  );
}

function renderColumns(container, question) {
  const { patient, neighbors } = question;
  const rows = createRows(question);
  const galleryColumnCount = clampNumber(Math.ceil(neighbors.length / 2), 2, MAX_GALLERY_COLUMNS);
  const properties = {
    "--card-count": neighbors.length,
    "--row-count": Math.max(rows.length, 1),
    "--gallery-column-count": galleryColumnCount,
    "--gallery-row-count": Math.ceil(neighbors.length / galleryColumnCount),
  };
  for (const [name, value] of Object.entries(properties)) container.style.setProperty(name, value);
  const legend = getElement("legend").content.cloneNode(true);
  const title = createElement(
    "div",
    { class: "title" },
    createElement("small", {}, "This patient"),
    createElement("b", { id: "patient" }, patient.alias),
  );
  container.replaceChildren(
    createElement(
      "div",
      { class: "column row-labels", "aria-hidden": "true" },
      createElement("div", { class: "head" }, legend),
      createLabelCells(rows),
    ),
    createElement(
      "div",
      { class: "column query", role: "group", "aria-label": "This patient" },
      createElement("div", { class: "head" }, title, createScanFrame(question, patient)),
      createValueCells(rows, patient),
    ),
    ...neighbors.map((card) => createCard(question, rows, card)),
  );
  container.dataset.question = question.id;
}

function renderCardRank(card, ordering, previousCard) {
  const { alias } = card.dataset;
  const rank = ordering.ranks[alias];
  const [hasTie, isUnjudged] = [isTied(ordering, alias), ordering.unjudged.includes(alias)];
  card.classList.toggle("ranked", rank !== undefined);
  card.classList.toggle("tied-with-previous", hasTie && ordering.ranks[previousCard?.dataset.alias] === rank);
  card.classList.toggle("unjudged", isUnjudged);
  card.querySelector(".rank").textContent = formatRankBadge(ordering, alias);
  card.querySelector(".rank-button .visually-hidden").textContent = `, ${formatRank(ordering, alias)}`;
  const tieButton = card.querySelector("[data-card-action=tie]");
  tieButton.setAttribute("aria-pressed", hasTie);
  tieButton.disabled = toggleTie(ordering, alias) === ordering;
  card.querySelector("[data-card-action=unjudged]").setAttribute("aria-pressed", isUnjudged);
}
