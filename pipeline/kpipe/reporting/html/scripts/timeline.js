// One step as it ran: the host's ranges and calls, the GPU's streams, its power, the critical path and the gaps.
import {
  categoryLegend,
  colourOfKernel,
  DARK_GREY,
  GAP_KINDS,
  GAPS,
  GREY,
  PALETTE,
  SLATE,
  themed,
} from "kpipe/colours.js";
import { labelOf } from "kpipe/data.js";
import { axis, boxSeries, grid, timeAxis } from "kpipe/drawing.js";
import { find, present } from "kpipe/helpers.js";
import { choice, isLeftOut } from "kpipe/selection.js";
import { shownTimeline, view } from "kpipe/state.js";
import { figure, table, text, TIME } from "kpipe/table.js";
import { amount, duration, joules, spaced } from "kpipe/units.js";
import { visible } from "kpipe/zoom.js";
/** @import { Chart, Range } from "kpipe/drawing.js" */
/** @import { LegendEntry } from "kpipe/colours.js" */
/** @import { Selection, Tags } from "kpipe/selection.js" */
/** @import { Event, Lane, Timeline } from "./payload.d.ts" */

const LANE_HEIGHT = 22;
const SHORTEST_VIEW_NS = 2000;
const TITLES = { typical: "This typical step", slowest: "The slowest step", run: "The run" };

/** @typedef {{ title: string, fill: string, text?: string, note?: string, select?: string }} About */

/** @param {keyof typeof GAPS} kind @param {Tags} tags @returns {About} */
function aboutGap(kind, { operator, location, cause }) {
  const doing = operator ?? (cause && spaced(cause));
  const place = present([doing && `in ${doing}`, location && `at ${location}`]).join(" ");
  const select = operator
    ? `operator:${operator}`
    : location
      ? `line:${location}`
      : cause
        ? `cause:${cause}`
        : undefined;
  return {
    title: "Idle",
    fill: GAPS[kind].colour,
    text: doing || location || "",
    note: GAPS[kind].text + (place && `\nThe host was mostly ${place}.`),
    select,
  };
}

/** @param {Lane["kind"]} kind @param {string} text @param {Tags} tags @returns {About} */
function about(kind, text, tags) {
  if (kind === "idle") return aboutGap(/** @type {keyof typeof GAPS} */ (text), tags);
  if (kind === "power") return { title: text, text, fill: PALETTE[2], note: "one reading of the sensor" };
  if (kind === "ranges") return { title: text, text, fill: SLATE };
  if (kind === "path") {
    const place = text === "gpu" ? "GPU" : "host";
    return {
      title: "Critical path",
      text: place,
      fill: text === "gpu" ? DARK_GREY : PALETTE[1],
      note: `through the ${place}`,
    };
  }
  if (!tags.kernel_id)
    return { title: text, text, fill: kind === "calls" && text.includes("Synchronize") ? GAPS.sync.colour : GREY };
  const label = labelOf(tags.kernel_id);
  const note = present([
    view().modules[tags.module ?? -1]?.key.replaceAll("/", " › "),
    tags.operator,
    tags.model_location ?? tags.location,
  ]).join("\n");
  return { title: label, text: label, fill: colourOfKernel(tags.kernel_id), note, select: `kernel:${tags.kernel_id}` };
}

/** @param {Timeline} shown @param {Lane} lane @param {Event} event @param {Selection} selected */
function boxOf(shown, lane, event, selected) {
  const named = (/** @type {number | null} */ index) => (index === null ? null : shown.texts[index]);
  const { start, ns, events, kernel_id, module } = event;
  const tags = {
    kernel_id,
    module,
    operator: named(event.operator),
    location: named(event.location),
    model_location: named(event.model_location),
    cause: named(event.cause),
  };
  const { title, note, select, ...looks } = about(lane.kind, named(event.text) ?? "", tags);
  const test = lane.kind === "stream" ? selected.onGpu : lane.kind === "idle" ? selected.onHost : null;
  // A change that concerns no kernel concerns the gaps between them.
  const isAside = lane.kind === "stream" && !test && Boolean(selected.change);
  const others = events > 1 && `the longest of ${amount(events)} events that are drawn as one`;
  return {
    ...looks,
    title,
    note,
    select,
    kernel_id,
    start,
    ns,
    end: start + ns,
    row: shown.lanes.indexOf(lane),
    lane: lane.title || "Inner ranges",
    isFaded: isAside || isLeftOut(test, tags),
    isChosen: test?.(tags),
    choices: select ? { select } : undefined,
    lines: () => [title, `${duration(ns)}, from ${duration(start)}`, note, others],
  };
}

/** @param {Timeline} shown */
function captionOf(shown) {
  const hasPower = shown.lanes.some((lane) => lane.kind === "power");
  return present([
    `${TITLES[shown.which]} took ${duration(shown.ns)}${shown.energy_j ? ` and ${joules(shown.energy_j)}` : ""} as traced.`,
    shown.lead_ns && "It begins at the dashed line, and the host runs ahead of it.",
    `The critical path is ${shown.is_simulated ? "that of the step with no profiler" : "as traced"}.`,
    hasPower && "The power sensor lags, and is too slow to follow single kernels.",
    ...shown.notes,
    "Drag or Ctrl+scroll to zoom, and click a kernel or a gap to select it.",
  ]).join(" ");
}

/** @param {Selection} selected @returns {Chart | null} */
export function timeline(selected) {
  const shown = shownTimeline();
  if (!shown?.lanes.length) return null;
  find("#steps").hidden = view().timelines.length < 2;
  /** @type {Range} */
  const extent = [-shown.lead_ns, shown.ns];
  const range = visible("timeline", extent);
  const plot = grid({ left: 92, top: 4, height: shown.lanes.length * LANE_HEIGHT });
  const boxes = shown.lanes.flatMap((lane) => lane.events.map((event) => boxOf(shown, lane, event, selected)));
  const { series, at } = boxSeries("timeline", boxes, range, plot, LANE_HEIGHT);
  const markLine = {
    symbol: "none",
    label: { show: false },
    lineStyle: { color: themed("ink") },
    data: shown.lead_ns ? [{ xAxis: 0 }] : [],
  };
  const gaps = new Set(
    shown.lanes.find((lane) => lane.kind === "idle")?.events.map((event) => shown.texts[Number(event.text)]),
  );
  /** @type {LegendEntry[]} */
  const ofGaps = GAP_KINDS.filter((kind) => gaps.has(kind)).map((kind) => [
    `idle: ${GAPS[kind].text}`,
    GAPS[kind].colour,
  ]);
  const inView = () =>
    boxes.filter((box) => box.end >= range[0] && box.start <= range[1]).sort((a, b) => a.start - b.start);
  return {
    at,
    plot,
    extent: { x: extent },
    deepest: Math.max(1, shown.ns / SHORTEST_VIEW_NS),
    height: plot.height + 32,
    option: {
      grid: [plot],
      xAxis: timeAxis(range),
      series: [series, { type: "line", silent: true, data: [], markLine }],
      yAxis: axis({
        type: "category",
        inverse: true,
        data: shown.lanes.map((lane) => lane.title),
        axisLabel: { interval: 0, fontSize: 11, width: 84, overflow: "truncate" },
      }),
    },
    label: `${TITLES[shown.which]}: the host's ranges and calls, the GPU's kernels and gaps, and the critical path.`,
    caption: captionOf(shown),
    legend: [...categoryLegend(boxes.map((box) => box.kernel_id)), ...ofGaps],
    table: () =>
      table("The events in view", inView(), [
        figure("Start", (box) => box.start, duration),
        TIME,
        text("Where", (box) => box.lane),
        text(
          "What",
          (box) => box.title,
          (title, box) => (box.select ? choice(box.select, title) : title),
        ),
        text("Note", (box) => box.note || null),
      ]),
  };
}
