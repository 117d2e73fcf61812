// The pieces that charts are made of: axes, and boxes in rows.
import { FADED, themed } from "kpipe/colours.js";
import { find } from "kpipe/helpers.js";
import { TIME_UNITS } from "kpipe/units.js";
/** @import { LegendEntry } from "kpipe/colours.js" */
/** @import { State } from "kpipe/state.js" */

/**
 * @typedef {[low: number, high: number]} Range
 * @typedef {{ left: number, right: number, top: number, height: number }} Grid  A plot's place, in pixels.
 * @typedef {{ lines: () => (string | false | null | undefined | 0)[], choices?: Partial<State> }} Item  Its tip, and what a click on it chooses.
 * @typedef {Item & { start: number, end: number, row: number, fill: string, text?: string, isFaded?: boolean, isChosen?: boolean }} Box
 */

/**
 * @typedef {object} Chart
 * @property {object} option For ECharts.
 * @property {Grid} plot The part that zooms.
 * @property {{ x: Range, y?: Range }} extent The whole range of the axes that zoom.
 * @property {number} deepest By how many times they can be zoomed.
 * @property {boolean} [isLogarithmic]
 * @property {number} height In pixels.
 * @property {string} label For screen readers.
 * @property {string} caption
 * @property {LegendEntry[]} legend
 * @property {() => Node} table
 * @property {(x: number, y: number) => Item | undefined} at Gives the item at a pixel.
 */

/** @param {string} id */
export const placeOf = (id) => find(`#${id} .chart`);
/** @param {string} id */
export const instanceOf = (id) => echarts.getInstanceByDom(placeOf(id)) ?? echarts.init(placeOf(id));
/** @param {Omit<Grid, "right"> & { right?: number }} sides */
export const grid = (sides) => ({ right: 12, outerBoundsMode: "none", ...sides });

/** @param {{ axisLabel?: object, [more: string]: unknown }} options */
export function axis({ axisLabel, ...more }) {
  return {
    nameLocation: "middle",
    nameGap: 28,
    nameTextStyle: { color: themed("faint") },
    axisLine: { onZero: false, lineStyle: { color: themed("rule") } },
    splitLine: { lineStyle: { color: themed("rule") } },
    axisLabel: { color: themed("faint"), hideOverlap: true, ...axisLabel },
    ...more,
  };
}

/** @param {Range} range @param {object} more */
export function timeAxis([min, max], more = {}) {
  const [unit, size] = TIME_UNITS.find(([, each]) => Math.max(max, -min) >= each) ?? ["ns", 1];
  const formatter = (/** @type {number} */ ns) => `${Number((ns / size).toFixed(9))} ${unit}`;
  return axis({
    min,
    max,
    splitLine: { show: false },
    axisLabel: { formatter, showMinLabel: false, showMaxLabel: false },
    ...more,
  });
}

/** @param {Box} box @param {number} room */
function labelOfBox({ text, isFaded }, room) {
  const style = {
    text,
    fill: isFaded ? themed("faint") : "#fff",
    fontSize: 11,
    width: room - 7,
    overflow: "truncate",
    ellipsis: "…",
  };
  return { textConfig: { position: "insideLeft", distance: 3 }, textContent: { style } };
}

/**
 * Returns the series that draws boxes in rows, and the function that finds the box at a pixel.
 * @param {string} id @param {Box[]} boxes @param {Range} range @param {Grid} sides @param {number} rowHeight
 */
export function boxSeries(id, boxes, [low, high], sides, rowHeight) {
  const width = placeOf(id).clientWidth - sides.left - sides.right;
  const pixel = (/** @type {number} */ value) =>
    sides.left + (width * (Math.max(low, Math.min(high, value)) - low)) / (high - low);
  const shown = boxes
    .filter((box) => box.end >= low && box.start <= high)
    .map((box) => ({ box, left: pixel(box.start), right: pixel(box.end) }));
  const shapes = shown.map(({ box, left, right }) => {
    const room = right - left;
    const shape = {
      x: left,
      y: sides.top + box.row * rowHeight + 1,
      width: room > 4 ? room - 1 : Math.max(room, box.isChosen ? 1.5 : 0.1),
      height: rowHeight - 2,
    };
    return {
      type: "rect",
      shape,
      style: { fill: box.fill, opacity: box.isFaded ? FADED : 1 },
      ...(box.text && room > 28 && labelOfBox(box, room)),
    };
  });

  /** @param {number} x @param {number} y */
  function at(x, y) {
    const inRow = shown.filter((each) => each.box.row === Math.floor((y - sides.top) / rowHeight));
    const near = inRow
      .map(({ box, left, right }) => ({ box, away: Math.max(left - x, x - right, 0) }))
      .filter((each) => each.away < 3);
    return near.sort((a, b) => a.away - b.away).at(0)?.box;
  }
  return {
    at,
    series: {
      type: "custom",
      coordinateSystem: "none",
      silent: true,
      data: [0],
      renderItem: () => ({ type: "group", children: shapes }),
    },
  };
}
