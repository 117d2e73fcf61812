// The roofline. Kernels that only move data have no intensity, so they lie on a strip below it, by their bandwidth.
import { categoryLegend, colourOfKernel, FADED, themed } from "kpipe/colours.js";
import { kernelNames, labelOf } from "kpipe/data.js";
import { axis, grid, instanceOf } from "kpipe/drawing.js";
import { distinct, findInput, largest, present, sum, timesBy } from "kpipe/helpers.js";
import { kernelChoice } from "kpipe/selection.js";
import { state, view } from "kpipe/state.js";
import { figure, OF_PEAK, table, text, TIME } from "kpipe/table.js";
import { counted, digits, duration, percent, scaled, spaced } from "kpipe/units.js";
import { visible, zooms } from "kpipe/zoom.js";
/** @import { Chart, Item, Range } from "kpipe/drawing.js" */
/** @import { Selection, Test } from "kpipe/selection.js" */
/** @import { Column } from "kpipe/table.js" */
/** @import { Point } from "./payload.d.ts" */

const NEAR = 14; // pixels
/** @param {number} value */
const flopRate = (value) => scaled(value, "FLOP/s");
/** @param {number} value */
const byteRate = (value) => scaled(value, "B/s");
/** @param {Point} point */
const pointLabel = (point) => point.range_name ?? labelOf(point.kernel_id);
/** @param {Point} point */
const hasFlops = (point) => Number(point.flops_per_s) > 0;
/** @param {Point} point */
const valueOf = (point) =>
  hasFlops(point) ? [Number(point.intensity), Number(point.flops_per_s)] : [Number(point.bytes_per_s), 0.5];
/** @param {{ ns: number }[]} rows */
const timeOf = (rows) => sum(rows.map((row) => row.ns));

/** @type {Column<Point>[]} */
export const POINT_COLUMNS = [
  figure("One launch", (point) => point.duration_ns, duration),
  figure(
    "FLOP/s",
    (point) => point.flops_per_s,
    (value) => (value ? flopRate(value) : "none"),
  ),
  figure("Bandwidth", (point) => point.bytes_per_s, byteRate),
  OF_PEAK,
  text("Bound", (point) => point.bound),
  text("Work from", (point) => point.work_source),
];

export function fillFilters() {
  const { points, phase_times: phases } = view();
  const categories = distinct(present(points.map((point) => kernelNames.get(point.kernel_id)?.category))).sort();
  for (const [id, values] of Object.entries({ phase: phases.map((each) => each.path), category: categories })) {
    findInput(`#${id}`).replaceChildren(new Option("all", ""), ...values.map((value) => new Option(value, value)));
    findInput(`label:has(#${id})`).hidden = values.length < 2;
  }
}

/**
 * Returns the points that the filters and a test keep, each with its time under them. One kernel can work for several
 * modules, so that time is added up from its parts.
 * @param {Test | null} test
 */
function pointsUnder(test) {
  const { points, point_parts: parts } = view();
  const kernelOf = new Map(points.map((point) => [point.work_id, point.kernel_id]));
  const kept = parts.filter((part) => {
    const kernelId = kernelOf.get(part.work_id);
    const isInPhase = !state.phase || `${part.phase}/`.startsWith(`${state.phase}/`);
    const isInCategory = !state.category || kernelNames.get(kernelId)?.category === state.category;
    return isInPhase && isInCategory && (!test || test({ ...part, kernel_id: kernelId }));
  });
  const times = new Map(timesBy(kept, (part) => part.work_id));
  return points
    .map((point) => ({ ...point, ns: times.get(point.work_id) ?? 0 }))
    .filter((point) => point.ns)
    .sort((a, b) => b.ns - a.ns);
}

/** @param {number[]} values @returns {Range} */
function decades(values) {
  return [
    10 ** Math.floor(Math.log10(Math.min(...values) / 1.3)),
    10 ** Math.ceil(Math.log10(Math.max(...values) * 1.3)),
  ];
}

/**
 * Returns each pipe's peaks.
 * @param {Point[]} points
 */
function roofsOf(points) {
  const known = points.filter((point) => hasFlops(point) && point.peak_flops_per_s && point.peak_bytes_per_s);
  const ofPipes = [...new Map(known.map((point) => [point.pipe, point])).values()];
  return ofPipes.map((point) => ({
    pipe: String(point.pipe),
    flops: Number(point.peak_flops_per_s),
    bytes: Number(point.peak_bytes_per_s),
  }));
}

/** @param {Range} x @param {Range} y @param {Point[]} inStrip @param {number} bandwidth */
function axes(x, y, inStrip, bandwidth) {
  const atEnds = { showMinLabel: !zooms.has("roofline"), showMaxLabel: !zooms.has("roofline") };
  const strip = { gridIndex: 1, show: inStrip.length > 0, min: 0 };
  const intensity = (/** @type {number} */ value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
  const rate = (/** @type {number} */ value) => flopRate(value).replace(/\.0+ /, " ");
  const stripName = (/** @type {number} */ value) => (value === 0.5 ? "no FLOPs" : "");
  return {
    xAxis: [
      axis({
        type: "log",
        min: x[0],
        max: x[1],
        name: "FLOPs per DRAM byte",
        axisLabel: { formatter: intensity, ...atEnds },
      }),
      axis({
        ...strip,
        max: largest([bandwidth, ...inStrip.map((point) => point.bytes_per_s)]),
        axisLabel: { showMaxLabel: false, formatter: byteRate },
      }),
    ],
    yAxis: [
      axis({ type: "log", min: y[0], max: y[1], axisLabel: { formatter: rate, ...atEnds } }),
      axis({
        ...strip,
        type: "value",
        max: 1,
        interval: 0.5,
        splitLine: { show: false },
        axisLabel: { formatter: stripName },
      }),
    ],
  };
}

/**
 * The nearest centre counts, so that a large point hides no small one.
 * @param {Point[]} points @param {number} x @param {number} y @returns {Item | undefined}
 */
function itemAt(points, x, y) {
  const near = points.map((point) => {
    const centre = instanceOf("roofline").convertToPixel({ gridIndex: hasFlops(point) ? 0 : 1 }, valueOf(point));
    return { point, away: Math.hypot(centre[0] - x, centre[1] - y) };
  });
  const point = near
    .filter((each) => each.away < NEAR)
    .sort((a, b) => a.away - b.away)
    .at(0)?.point;
  if (!point) return undefined;
  const [across, up] = valueOf(point);
  return {
    choices: point.kernel_id ? { select: `kernel:${point.kernel_id}` } : undefined,
    lines: () => [
      pointLabel(point),
      `${duration(point.duration_ns)} a launch, and ${duration(point.ns)} in all`,
      hasFlops(point)
        ? `${flopRate(up)} on ${spaced(String(point.pipe))}, at ${digits(across)} FLOPs a byte`
        : byteRate(across),
      point.efficiency !== null &&
        `${percent(point.efficiency)} of its peak${point.bound ? `, ${point.bound}-bound` : ""}${point.note ? ` (${point.note})` : ""}`,
    ],
  };
}

/** @param {Selection} selected @returns {Chart | null} */
export function roofline(selected) {
  const { points: all, leaves, phase_times: phases, per } = view();
  if (!all.length) return null;
  const chosen = pointsUnder(selected.onGpu);
  const faded = selected.onGpu && !state.alone ? pointsUnder(null) : [];
  const roofs = roofsOf(all);
  // The axes fit the points that matter, and stay put under the filters.
  const weighty = all
    .filter(
      (point) => hasFlops(point) && (point.ns >= all[0].ns / 1000 || selected.kernel?.kernel_id === point.kernel_id),
    )
    .map(valueOf);
  const extent = {
    x: decades([1, ...weighty.map(([intensity]) => intensity), ...roofs.map((roof) => roof.flops / roof.bytes)]),
    y: decades([
      ...weighty.map(([, rate]) => rate),
      ...roofs.map((roof) => roof.flops),
      ...(weighty.length ? [] : [1e12]),
    ]),
  };
  const [x, y] = [visible("roofline", extent.x, "x"), visible("roofline", extent.y, "y")];
  const inStrip = all.filter((point) => !hasFlops(point));
  const bandwidth = largest(all.map((point) => point.peak_bytes_per_s));
  const grids = [
    grid({ left: 84, right: 26, top: 12, height: 340 }),
    grid({ left: 84, right: 26, top: 410, height: 36 }),
  ];

  /** @param {Point[]} points @param {number} opacity */
  const dots = (points, opacity) =>
    [0, 1].map((index) => ({
      type: "scatter",
      xAxisIndex: index,
      yAxisIndex: index,
      silent: true,
      progressive: 0,
      data: points
        .filter((point) => hasFlops(point) === (index === 0))
        .map((point) => ({
          value: valueOf(point),
          symbolSize: 6 + 28 * Math.sqrt(point.ns / all[0].ns),
          itemStyle: {
            color: colourOfKernel(point.kernel_id),
            opacity,
            borderColor: themed(selected.onGpu ? "ink" : "paper"),
          },
        })),
    }));
  const lines = roofs.map(({ pipe, flops, bytes }) => ({
    type: "line",
    symbol: "none",
    silent: true,
    color: themed("faint"),
    lineStyle: { width: 1.2 },
    labelLayout: { hideOverlap: true },
    data: [x[0], Math.max(x[0], Math.min(x[1], flops / bytes)), x[1]].map((at) => [at, Math.min(flops, at * bytes)]),
    endLabel: {
      show: true,
      align: "right",
      offset: [-10, -9],
      color: themed("faint"),
      textBorderWidth: 0,
      formatter: () => `${spaced(pipe)}: ${flopRate(flops)}`,
    },
  }));

  const phase = phases.find((each) => each.path === state.phase);
  const share = percent(Math.min(1, timeOf(chosen) / (phase?.ns ?? timeOf(leaves))));
  return {
    option: {
      grid: grids,
      series: [...dots(faded, FADED / 2), ...dots(chosen, 0.75), ...lines],
      ...axes(x, y, inStrip, bandwidth),
    },
    at: (...pixel) => itemAt([...chosen, ...faded], ...pixel),
    plot: grids[0],
    extent,
    deepest: 50,
    isLogarithmic: true,
    height: inStrip.length ? 474 : 398,
    label: "The roofline: each kernel's rate of FLOPs against its FLOPs per byte, below the GPU's peaks.",
    caption: present([
      `${selected.onGpu ? "The selection has " : ""}${counted(chosen.length, "point")}, with ${share} of the kernel time ${phase ? `of ${phase.path} ` : ""}${per}.`,
      "Area is time.",
      bandwidth && `The slope is ${byteRate(bandwidth)}.`,
    ]).join(" "),
    legend: categoryLegend([...chosen, ...faded].map((point) => point.kernel_id)),
    table: () =>
      table("The roofline's points", chosen, [
        text("Kernel", pointLabel, (label, point) => (point.kernel_id ? kernelChoice(point.kernel_id) : label)),
        TIME,
        ...POINT_COLUMNS,
      ]),
  };
}
