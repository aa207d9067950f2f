// Draws slices in the cards' scan frames. An image and its orientation labels are always set together, here.

import { createElement, updateText } from "../../common/dom.js";
import { findScan } from "./slice-cache.js";

const renderKeys = new WeakMap(); // identifies each frame's content, to avoid drawing it again

/** Returns the distinct modalities of the cards of `question`, which may be null. */
export function listModalities(question) {
  const cards = question ? [question.patient, ...question.neighbors] : [];
  return [...new Set(cards.flatMap((card) => card.scans.map((scan) => scan.modality)))];
}

/** Returns an empty frame for the card's scan, or null if no card of `question` has a scan. */
export function createScanFrame(question, card) {
  if (!listModalities(question).length) return null;
  const labels = ["left", "right", "top", "bottom"].map((side) =>
    createElement("span", { class: `side ${side}`, "aria-hidden": "true" }),
  );
  return createElement(
    "div",
    { class: "scan", role: "img", "aria-label": "Scan", "data-scan": card.alias },
    createElement("canvas"),
    labels,
    createElement("span", { class: "scan-status" }),
  );
}

/** Draws `sprite` in every frame on the page. `geometry` is the `{ size, sides }` of its plane. */
export function renderSprite(question, sprite, geometry, isNeurological) {
  const cards = [question.patient, ...question.neighbors];
  const renderKey = `${sprite.url} ${isNeurological} ${Boolean(sprite.image)} ${sprite.hasFailed}`;
  document.body.style.setProperty("--scan-shape", geometry.size.join(" / "));
  for (const frame of document.querySelectorAll(".scan")) {
    const card = cards.find(({ alias }) => alias === frame.dataset.scan);
    if (card && renderKeys.get(frame) !== renderKey) renderFrame(frame, card, sprite, geometry, isNeurological);
    renderKeys.set(frame, renderKey);
  }
}

function formatScanStatus(scan, { image, hasFailed, modality }) {
  if (!scan) return `No ${modality} scan`;
  if (hasFailed) return "Could not be loaded";
  if (!image) return "Loading…";
  return scan.oriented ? "" : "Orientation unknown";
}

function renderFrame(frame, card, sprite, { size, sides }, isNeurological) {
  const { image, aliases, modality, plane, sliceIndex } = sprite;
  const [width, height] = size;
  const scan = findScan(card, modality);
  const hasImage = Boolean(scan && image);
  const hasLabels = hasImage && scan.oriented;
  const isMirrored = hasLabels && isNeurological && sides[0] === "R"; // a sagittal slice has no left-right axis

  const canvas = frame.querySelector("canvas");
  if (canvas.width !== width || canvas.height !== height) [canvas.width, canvas.height] = size;
  const context = canvas.getContext("2d");
  context.setTransform(isMirrored ? -1 : 1, 0, 0, 1, isMirrored ? width : 0, 0);
  if (hasImage) context.drawImage(image, 0, aliases.indexOf(card.alias) * height, width, height, 0, 0, width, height);
  else context.clearRect(0, 0, width, height);

  const labels = isMirrored ? [sides[1], sides[0], sides[2], sides[3]] : sides;
  frame.querySelectorAll(".side").forEach((side, index) => updateText(side, hasLabels ? labels[index] : ""));
  const status = formatScanStatus(scan, sprite);
  updateText(frame.querySelector(".scan-status"), status);
  frame.setAttribute("aria-label", `${card.alias}, ${modality}, ${plane}. ${status}`);
  frame.dataset.slice = hasImage ? `${modality} ${plane} ${sliceIndex}` : "";
}
