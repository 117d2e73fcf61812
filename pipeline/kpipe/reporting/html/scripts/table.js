// A table that sorts, and the columns that several tables share.
import { labelOf } from "kpipe/data.js";
import { element } from "kpipe/helpers.js";
import { kernelChoice, markChoices } from "kpipe/selection.js";
import { amount, duration, energyWithInterval, percent, spaced } from "kpipe/units.js";
/** @import { Energy } from "./payload.d.ts" */

/**
 * A column sorts by `value`, and is left out if no row has one.
 * @template Row
 * @typedef {{ heading: string, isNumeric: boolean, value: (row: Row) => string | number | null, cell: (row: Row) => Node | string }} Column
 */

const MOST_ROWS = 1100;
/**
 * By the label of each table, so that a search or another view keeps its order.
 * @type {Map<string, { heading: string, isRising: boolean }>}
 */
const orders = new Map();

/**
 * @template Row @template {string | number} Value
 * @param {boolean} isNumeric @param {string} heading @param {(row: Row) => Value | null | undefined} get
 * @param {(value: Value, row: Row) => Node | string} show @returns {Column<Row>}
 */
function column(isNumeric, heading, get, show) {
  const value = (/** @type {Row} */ row) => get(row) ?? null;
  const cell = (/** @type {Row} */ row) => {
    const known = value(row);
    return known === null ? "" : show(known, row);
  };
  return { heading, isNumeric, value, cell };
}

/**
 * @template Row @param {string} heading @param {(row: Row) => number | null | undefined} get
 * @param {(value: number, row: Row) => Node | string} show
 */
export const figure = (heading, get, show = amount) => column(true, heading, get, show);

/**
 * @template Row @param {string} heading @param {(row: Row) => string | null | undefined} get
 * @param {(value: string, row: Row) => Node | string} show
 */
export const text = (heading, get, show = String) => column(false, heading, get, show);

/** @type {Column<{ kernel_id: number | null }>} */
export const KERNEL = text(
  "Kernel",
  (row) => labelOf(row.kernel_id),
  (_, row) => kernelChoice(row.kernel_id),
);
/** @type {Column<{ ns: number | null }>} */
export const TIME = figure("Time", (row) => row.ns, duration);
/** @type {Column<Partial<Energy>>} */
export const ENERGY = figure("Energy", (row) => row.energy_j, energyWithInterval);
/** @type {Column<{ method: string | null }>} */
export const METHOD = text("Method", (row) => row.method, spaced);
/** @type {Column<{ efficiency?: number | null }>} */
export const OF_PEAK = figure("Of peak", (row) => row.efficiency, percent);

/** @param {number} level @param {Node | string} content */
export const indented = (level, content) => element("span", { style: `padding-left: ${level}em` }, content);

/**
 * Returns a bar of parts, each a width from 0 to 1 and a colour.
 * @param {[number, string][]} parts @param {[number, number] | null} whiskers
 */
export function bar(parts, whiskers = null) {
  const pieces = parts.map(([width, fill]) => element("i", { style: `width: ${100 * width}%; background: ${fill}` }));
  const ends =
    whiskers && element("b", { style: `left: ${100 * whiskers[0]}%; width: ${100 * (whiskers[1] - whiskers[0])}%` });
  return element("span", { className: "bar", ariaHidden: "true" }, ...pieces, ends);
}

/**
 * Blanks come last in either direction.
 * @template Row @param {Row[]} rows @param {Column<Row>} by @param {boolean} isRising
 */
function sorted(rows, by, isRising) {
  return rows.toSorted((one, other) => {
    const [a, b] = [by.value(one), by.value(other)];
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const order = by.isNumeric ? Number(a) - Number(b) : String(a).localeCompare(String(b), "en", { numeric: true });
    return isRising ? order : -order;
  });
}

/** @template Row @param {string} label @param {Row[]} rows @param {Column<NoInfer<Row>>[]} allColumns */
export function table(label, rows, allColumns) {
  const columns = allColumns.filter((each) => rows.some((row) => each.value(row) !== null));
  const sides = columns.map((each) => (each.isNumeric ? "number" : ""));
  const body = element("tbody");

  function fill() {
    const order = orders.get(label);
    const by = columns.find((each) => each.heading === order?.heading);
    const shown = (by && order ? sorted(rows, by, order.isRising) : rows).slice(0, MOST_ROWS);
    const cells = (/** @type {Row} */ row) =>
      columns.map((each, i) => element("td", { className: sides[i] }, each.cell(row)));
    body.replaceChildren(...shown.map((row) => element("tr", {}, ...cells(row))));
    columns.forEach(
      (each, i) => (headings[i].ariaSort = each !== by ? null : order?.isRising ? "ascending" : "descending"),
    );
    markChoices(body);
  }

  const headings = columns.map(({ heading, isNumeric }, i) => {
    function onclick() {
      const order = orders.get(label);
      orders.set(label, { heading, isRising: order?.heading === heading ? !order.isRising : !isNumeric });
      fill();
    }
    return element(
      "th",
      { className: sides[i], scope: "col" },
      element("button", { type: "button", onclick }, heading),
    );
  });
  fill();
  const caption =
    rows.length > MOST_ROWS &&
    element("caption", { className: "aside" }, `The first ${amount(MOST_ROWS)} of ${amount(rows.length)} rows.`);
  return element("table", { ariaLabel: label }, caption, element("thead", {}, element("tr", {}, ...headings)), body);
}
