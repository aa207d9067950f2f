// The cards' rows of feature values, each marked with its difference from the query patient's value.

import { createElement } from "../../common/dom.js";
import { clampNumber } from "../../common/numbers.js";
import { createScreenReaderText, createSymbol } from "./labels.js";

const ARROW_THRESHOLDS_SD = [0.25, 0.75, 1.5]; // differences, in cohort standard deviations, for 1, 2 and 3 arrows
const MAGNITUDE_PREFIXES = ["", "a little ", "", "much "]; // by arrow count
const DISPLAY_RESOLUTION = 0.1; // the largest unit of the last decimal, as a fraction of the feature's scale
const MAX_FIXED_DECIMALS = 6; // above it, a row uses exponential notation
const MIN_EXPONENTIAL_MAGNITUDE = 1e9; // from this absolute value, a row uses exponential notation
const MS_PER_DAY = 86_400_000;

const isNumeric = ({ kind }) => kind === "number" || kind === "date";

/** Returns a row, as defined in cells.js, for each feature of `question`. */
export function createFeatureRows(question) {
  return question.findings.map((feature, index) => {
    const queryValue = question.patient.values[index];
    const formatValue = createValueFormatter(
      feature,
      [question.patient, ...question.neighbors].map((card) => card.values[index]),
    );
    return {
      name: feature.label,
      unit: feature.unit,
      renderCell(card) {
        const value = card.values[index];
        if (value === null) return { className: "missing", content: ["missing"] };
        const valueNode = createElement("span", { class: "value", title: value }, formatValue(value));
        const {
          className = "",
          symbol = "",
          description,
        } = queryValue === null ? {} : describeDifference(feature, value, queryValue);
        return {
          className: `${isNumeric(feature) ? "numeric" : "categorical"} ${className}`,
          content: [valueNode, createSymbol(symbol), description && createScreenReaderText(description)],
        };
      },
    };
  });
}

/** Returns `{ className, symbol, description }`, or `{}` if the difference is negligible. */
function describeDifference(feature, value, queryValue) {
  if (value === queryValue) return {};
  if (!isNumeric(feature)) return { className: "different", symbol: "≠", description: ", differs" };
  const isDate = feature.kind === "date";
  const difference = isDate ? (Date.parse(value) - Date.parse(queryValue)) / MS_PER_DAY : value - queryValue;
  const arrowCount = ARROW_THRESHOLDS_SD.filter(
    (threshold) => Math.abs(difference) >= threshold * feature.scale,
  ).length;
  if (!arrowCount) return {};
  const direction = (isDate ? ["earlier", "later"] : ["lower", "higher"])[Number(difference > 0)];
  return {
    className: `${difference > 0 ? "above" : "below"} size-${arrowCount}`,
    symbol: (difference > 0 ? "▲" : "▼").repeat(arrowCount),
    description: `, ${MAGNITUDE_PREFIXES[arrowCount]}${direction}`,
  };
}

/** Returns a formatter with one decimal count for all `values`, without decimals that are zero in all of them. */
function createValueFormatter({ kind, scale }, values) {
  if (kind !== "number") return String;
  const numbers = values.filter((value) => value !== null);
  // Outliers can inflate `scale` until typical values would round to zero, so the smallest magnitude also bounds it.
  const resolution = Math.min(scale || Infinity, ...numbers.filter(Boolean).map(Math.abs)) * DISPLAY_RESOLUTION;
  let decimalCount = clampNumber(-Math.floor(Math.log10(resolution)), 0, 20);
  while (
    decimalCount &&
    numbers.every((value) => Number(value.toFixed(decimalCount)) === Number(value.toFixed(decimalCount - 1)))
  )
    decimalCount--;
  if (decimalCount > MAX_FIXED_DECIMALS || numbers.some((value) => Math.abs(value) >= MIN_EXPONENTIAL_MAGNITUDE)) {
    return (value) => (value ? value.toExponential(2) : "0");
  }
  const numberFormat = new Intl.NumberFormat("en", {
    minimumFractionDigits: decimalCount,
    maximumFractionDigits: decimalCount,
    useGrouping: "min2",
    signDisplay: "negative",
  });
  return (value) => numberFormat.format(value).replace("-", "−").replaceAll(",", "\u202f");
}
