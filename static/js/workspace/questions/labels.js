// Pairs of inline labels: one for screen readers only, and one for sighted users only.

import { createElement } from "../../common/dom.js";

/** Returns a span that only screen readers present. */
export const createScreenReaderText = (text) => createElement("span", { class: "visually-hidden" }, text);

/** Returns a span that screen readers ignore. */
export const createSymbol = (text, className = "marker") =>
  createElement("span", { class: className, "aria-hidden": "true" }, text);
