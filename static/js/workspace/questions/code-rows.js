// The cards' rows of codes: one for each code of the query patient, and one that lists each card's other codes.

import { createElement } from "../../common/dom.js";
import { createScreenReaderText, createSymbol } from "./labels.js";

/** Returns rows as defined in cells.js, or none if `question` has no codes. */
export function createCodeRows({ codes, patient, neighbors }) {
  if (!codes.length) return [];
  const headingRow = {
    name: "Codes",
    className: "heading",
    renderCell: (card) => ({
      content: [
        card === patient ? `${card.codes.count} in all` : `shares ${card.codes.shared} of ${patient.codes.count}`,
      ],
    }),
  };
  const queryCodeRows = patient.codes.present.map((index) => ({
    name: codes[index].label,
    unit: codes[index].kind,
    renderCell(card) {
      if (card.codes.missing.includes(index)) return { className: "missing", content: ["missing"] };
      if (card.codes.present.includes(index))
        return { className: "shared", content: [createSymbol("✓"), createScreenReaderText("yes")] };
      return { className: "absent", content: [createSymbol("–"), createScreenReaderText("no")] };
    },
  }));
  const otherCodesRow = {
    name: "Has besides",
    className: "code-list",
    renderCell(card) {
      const otherCodes = card.codes.present
        .filter((index) => !patient.codes.present.includes(index))
        .map((index) => codes[index]);
      const unlistedCount = card.codes.count - card.codes.shared - otherCodes.length;
      const labels = otherCodes.map(({ label, kind }) =>
        createElement("span", { class: "code", title: kind ? `${label} (${kind})` : label }, label),
      );
      return { content: [...labels, unlistedCount > 0 && createElement("small", {}, `and ${unlistedCount} more`)] };
    },
  };
  const hasOtherCodes = neighbors.some((card) => card.codes.count > card.codes.shared);
  return [headingRow, ...queryCodeRows, ...(hasOtherCodes ? [otherCodesRow] : [])];
}
