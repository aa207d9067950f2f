// Drag and drop of cards. A preview under the pointer shows the rank that a drop would assign.
// With touch or a pen, a drag starts only after a long press, so that a swipe scrolls.

import { createElement } from "../../../common/dom.js";
import { clearRank, findTierIndex, insertAlias, isRanked, toTiers } from "../../state/ordering.js";
import { formatRank } from "./rank-format.js";

const DRAG_THRESHOLD_PX = 6; // pointer movement that distinguishes a drag from a click
const TIE_ZONE_FRACTIONS = [0.3, 0.7]; // the range of a ranked card's width in which a drop creates a tie
const AUTOSCROLL_MARGIN_PX = 60; // distance from the board's right edge within which a drag scrolls it
const AUTOSCROLL_STEP_PX = 14; // per animation frame
const LONG_PRESS_MS = 400; // press duration that starts a touch drag

/** Lets the user reorder the board's cards by dragging, except in the phone layout. */
export function initDragging({ state, board }) {
  board.element.addEventListener("pointerdown", (event) => {
    const card = event.target.closest(".card");
    if (
      card &&
      !board.phoneQuery.matches &&
      event.isPrimary &&
      event.button === 0 &&
      !event.target.closest(".card-actions")
    )
      trackPointer(event, card, state, board);
  });
  const preventDuringDrag = (event) => board.element.querySelector(".dragging") && event.preventDefault();
  for (const type of ["touchmove", "contextmenu"])
    board.element.addEventListener(type, preventDuringDrag, { passive: false });
}

function trackPointer(downEvent, card, state, board) {
  const { alias } = card.dataset;
  const container = board.element;
  const rankLabel = createElement("small");
  const dragPreview = createElement(
    "div",
    { class: "drag-preview", "aria-hidden": "true" },
    createElement("b", {}, alias),
    rankLabel,
  );
  const controller = new AbortController();
  const addListener = (type, handler) => addEventListener(type, handler, { signal: controller.signal, capture: true });
  const isTouch = downEvent.pointerType !== "mouse";
  const longPressTimer = isTouch ? setTimeout(startDrag, LONG_PRESS_MS) : undefined;
  let pointer = downEvent;
  let dropTarget;

  function startDrag() {
    document.body.append(dragPreview);
    card.classList.add("dragging");
    container.setPointerCapture(downEvent.pointerId); // so that the click that ends the drag targets no card
    scrollAtEdges();
    updateDropTarget();
  }

  function updateDropTarget() {
    dropTarget?.card?.removeAttribute("data-drop");
    // A long press followed by a movement within the same card is an attempt to scroll, not a drop.
    const isOverDraggedCard = isTouch && card.contains(document.elementFromPoint(pointer.clientX, pointer.clientY));
    dropTarget = isOverDraggedCard ? undefined : findDropTarget(pointer, card, board.cards, state.ordering);
    dropTarget?.card?.setAttribute("data-drop", dropTarget.position);
    rankLabel.textContent = dropTarget ? formatRank(dropTarget.ordering, alias) : "drag left to rank";
    dragPreview.style.translate = `${pointer.clientX}px ${pointer.clientY}px`;
  }

  function scrollAtEdges() {
    if (!card.isConnected) stopTracking(); // the board was rendered again
    if (controller.signal.aborted) return;
    const leftEdge = container.querySelector(".query").getBoundingClientRect().right;
    const rightEdge = container.getBoundingClientRect().right - AUTOSCROLL_MARGIN_PX;
    const direction = pointer.clientX < leftEdge ? -1 : pointer.clientX > rightEdge ? 1 : 0;
    if (direction && container.scrollWidth > container.clientWidth) {
      container.scrollLeft += direction * AUTOSCROLL_STEP_PX;
      updateDropTarget();
    }
    requestAnimationFrame(scrollAtEdges);
  }

  function stopTracking() {
    clearTimeout(longPressTimer);
    controller.abort();
    dragPreview.remove();
    card.classList.remove("dragging");
    dropTarget?.card?.removeAttribute("data-drop");
  }

  addListener("pointermove", (event) => {
    if (event.pointerId !== downEvent.pointerId) return;
    pointer = event;
    const distancePx = Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY);
    if (dragPreview.isConnected) updateDropTarget();
    else if (distancePx >= DRAG_THRESHOLD_PX) (isTouch ? stopTracking : startDrag)();
  });
  addListener("pointerup", () => {
    stopTracking();
    if (dropTarget && card.isConnected) state.setOrdering(dropTarget.ordering, alias);
  });
  addListener("pointercancel", stopTracking);
  addListener("keydown", (event) => {
    event.stopPropagation();
    if (event.key === "Escape") stopTracking();
  });
}

/**
 * Returns the `ordering` after a drop at the pointer, with the `card` and `position` of its indicator, or undefined.
 */
function findDropTarget({ clientX, clientY }, draggedCard, cards, ordering) {
  const { alias } = draggedCard.dataset;
  const column = document.elementFromPoint(clientX, clientY)?.closest("#board .column");
  if (!column) return undefined;
  const tiers = toTiers(ordering);
  const createTarget = (position, tierIndex) => {
    const adjacentAlias = tiers[tierIndex]?.at(position === "before" ? 0 : -1);
    const card =
      position === "with" ? column : (cards.find(({ dataset }) => dataset.alias === adjacentAlias) ?? cards[0]);
    return { ordering: insertAlias(ordering, alias, position, tierIndex), card, position };
  };
  if (!cards.includes(column)) return createTarget("before", 0);

  const { left, width } = column.getBoundingClientRect();
  const xFraction = (clientX - left) / width;
  const tierIndex = findTierIndex(ordering, column.dataset.alias);
  if (tierIndex >= 0)
    return createTarget(
      xFraction < TIE_ZONE_FRACTIONS[0] ? "before" : xFraction > TIE_ZONE_FRACTIONS[1] ? "after" : "with",
      tierIndex,
    );

  const appendTarget = tiers.length ? createTarget("after", tiers.length - 1) : createTarget("before", 0);
  const firstUnrankedCard = cards.find((card) => !card.classList.contains("ranked"));
  if (isRanked(ordering, alias))
    return column === firstUnrankedCard && xFraction < 0.5 ? appendTarget : { ordering: clearRank(ordering, alias) };
  // Dragging an unranked card to the right does not rank it.
  return cards.indexOf(column) <= cards.indexOf(draggedCard) ? appendTarget : undefined;
}
