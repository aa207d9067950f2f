// The ordering as a row of buttons in the phone layout. Each button scrolls to its card.

import { createElement, getElement } from "../../../common/dom.js";
import { isRanked, sortAliases } from "../../state/ordering.js";
import { createScreenReaderText, createSymbol } from "../labels.js";
import { formatRank, formatRankBadge } from "./rank-format.js";

function scrollToCard(container, card) {
  if (container.matches(".gallery")) card.scrollIntoView({ block: "nearest" });
  else
    container.scrollLeft +=
      card.getBoundingClientRect().left - container.querySelector(".query").getBoundingClientRect().right;
}

/** Renders the list whenever the ordering or the layout changes. */
export function initRankList({ state, board }) {
  const list = getElement("ranking");

  function createButton(alias) {
    const { ordering } = state;
    const attributes = {
      class: isRanked(ordering, alias) && "ranked",
      onclick: () => scrollToCard(board.element, board.findCard(alias)),
    };
    return createElement(
      "button",
      attributes,
      createSymbol(formatRankBadge(ordering, alias), "rank"),
      createElement("b", {}, alias),
      createScreenReaderText(`, ${formatRank(ordering, alias)}`),
    );
  }

  function renderList() {
    const aliases = state.question && board.phoneQuery.matches ? sortAliases(state.ordering, state.aliases) : [];
    list.replaceChildren(...aliases.map(createButton));
  }

  state.addEventListener("change", renderList);
  state.addEventListener("beforeopen", () => (list.scrollLeft = 0));
  board.phoneQuery.addEventListener("change", renderList);
}
