// The cells of a comparison grid, which has a column of row labels and a column for each patient.
// A row is `{ name, unit, className, renderCell(card) }`, and `renderCell` returns `{ className, content }`.

import { createElement } from "../../common/dom.js";
import { createCodeRows } from "./code-rows.js";
import { createFeatureRows } from "./feature-rows.js";
import { createScreenReaderText } from "./labels.js";

/** Returns the rows that every card of `question` displays. */
export const createRows = (question) => [...createFeatureRows(question), ...createCodeRows(question)];

/** The narrow layout positions a cell by its `--row-index`. */
function createCell(rowIndex, classNames, ...children) {
  const cell = createElement("div", { class: ["cell", ...classNames].join(" ") }, ...children);
  cell.style.setProperty("--row-index", rowIndex);
  return cell;
}

/** Returns a cell with the name and unit of each row. */
export function createLabelCells(rows) {
  return rows.map(({ name, unit, className }, index) =>
    createCell(index, [className], createElement("span", {}, name), unit && createElement("small", {}, unit)),
  );
}

/** Returns a cell with the value of `card` in each row. */
export function createValueCells(rows, card) {
  return rows.map((row, index) => {
    const { className, content } = row.renderCell(card);
    return createCell(index, [row.className, className], createScreenReaderText(`${row.name}: `), content);
  });
}
