// The whole run: a bar for each step, and the power below.
import { PALETTE, themed } from "kpipe/colours.js";
import { data, views } from "kpipe/data.js";
import { axis, grid, instanceOf, timeAxis } from "kpipe/drawing.js";
import { element, largest, present } from "kpipe/helpers.js";
import { shownTimeline, view } from "kpipe/state.js";
import { ENERGY, figure, table, text, TIME } from "kpipe/table.js";
import { duration, joules, spaced, watts } from "kpipe/units.js";
import { visible } from "kpipe/zoom.js";
/** @import { Chart, Item } from "kpipe/drawing.js" */
/** @import { LegendEntry } from "kpipe/colours.js" */
/** @import { StepBar } from "./payload.d.ts" */

/**
 * Each event is a time, and whether the clock was held down since the one before.
 * @param {[number, number][]} events
 */
function throttledSpans(events) {
  /** @type {{ xAxis: number }[][]} */
  const spans = [];
  events.forEach(([time, isHeld], i) => {
    if (isHeld && !events[i - 1]?.[1]) spans.push([{ xAxis: events[i - 1]?.[0] ?? time }, { xAxis: time }]);
    if (isHeld) spans[spans.length - 1][1].xAxis = time;
  });
  return spans;
}

/** @param {StepBar} step */
const isOfClass = (step) => step.class_key === view().class_key;
/** @param {StepBar} step */
const timelineOf = (step) => view().timelines.find((each) => each.which !== "run" && each.start_ns === step.start_ns);
/** @param {StepBar} step */
const kindOf = (step) => step.class_name ?? spaced(step.kind);

/** @param {StepBar} step */
function fillOf(step) {
  if (timelineOf(step)) return themed(step.start_ns === shownTimeline()?.start_ns ? "error" : "warning");
  return themed(isOfClass(step) ? "accent" : "faint");
}

/**
 * A click opens a step that has a timeline, or the class of a step that is of another.
 * @param {StepBar} step @returns {Item}
 */
function itemOf(step) {
  const which = timelineOf(step)?.which;
  const isOther = !isOfClass(step) && !data.differences;
  const other = isOther
    ? views.find((each) => each.member === view().member && each.class_key === step.class_key)
    : undefined;
  return {
    choices: which ? { step: which } : other && { view: other.key },
    lines: () => [
      `${duration(step.ns)}, ${kindOf(step)}`,
      step.energy_j && joules(step.energy_j),
      step.steps > 1 && `the longest of ${step.steps} steps here`,
      which ? "Click to open it." : other ? "Click to show its class." : "This step is not on the page.",
    ],
  };
}

/** @returns {Chart | null} */
export function overview() {
  const { overview: known, has_steps: hasSteps } = view();
  if (!known) return null;
  const { extent, steps, power, clock_events: clockEvents, limit_w: limit } = known;
  const grids = [
    grid({ left: 62, top: 10, height: steps.length ? 70 : 1 }),
    grid({ left: 62, top: steps.length ? 100 : 10, height: power.length ? 110 : 1 }),
  ];
  const lowest = power.length ? 1 : 0;
  const longest =
    1.2 * largest(steps.filter(isOfClass).map((step) => step.ns)) || largest(steps.map((step) => step.ns)) || 1;
  const inOrderOfDrawing = [...steps.filter((step) => !timelineOf(step)), ...steps.filter(timelineOf)];

  /**
   * @param {{ dataIndex: number, coordSys: EChartsRectangle }} about
   * @param {{ coord: (value: number[]) => number[] }} api
   */
  function stepBar({ dataIndex, coordSys }, api) {
    const step = inOrderOfDrawing[dataIndex];
    const [[x, y], [end, bottom]] = [
      api.coord([step.start_ns, Math.min(longest, step.ns)]),
      api.coord([step.start_ns + step.ns, 0]),
    ];
    const shape = echarts.graphic.clipRectByRect(
      { x, y, width: Math.max(timelineOf(step) ? 3 : 1, end - x - 1), height: bottom - y },
      coordSys,
    );
    return shape && { type: "rect", shape, style: { fill: fillOf(step) } };
  }

  const throttled = throttledSpans(clockEvents);
  const mostWatts = Math.ceil(largest([limit, ...power.map(([, value]) => value)]) / 95) * 100;
  const option = {
    grid: grids,
    xAxis: grids.map((_, i) => timeAxis(visible("overview", extent), { gridIndex: i, show: i === lowest })),
    yAxis: [
      axis({
        gridIndex: 0,
        show: steps.length > 0,
        min: 0,
        max: longest,
        interval: longest,
        axisLabel: { formatter: (/** @type {number} */ ns) => (ns ? duration(ns) : "step") },
      }),
      axis({
        gridIndex: 1,
        show: power.length > 0,
        min: 0,
        max: mostWatts,
        splitNumber: 3,
        axisLabel: { formatter: watts },
      }),
    ],
    series: [
      {
        type: "custom",
        silent: true,
        renderItem: stepBar,
        progressive: 0,
        data: inOrderOfDrawing.map((step) => [step.start_ns, 0]),
      },
      {
        type: "line",
        xAxisIndex: 1,
        yAxisIndex: 1,
        silent: true,
        data: power,
        showSymbol: false,
        color: PALETTE[2],
        lineStyle: { width: 1.2 },
        markArea: { data: throttled, itemStyle: { color: themed("warning"), opacity: 0.15 } },
        markLine: {
          symbol: "none",
          data: limit && power.length ? [{ yAxis: limit }] : [],
          lineStyle: { color: themed("faint") },
          label: {
            position: "insideStartTop",
            color: themed("faint"),
            textBorderWidth: 0,
            formatter: () => `limit ${watts(Number(limit))}`,
          },
        },
      },
    ],
  };

  /** @param {number} x @param {number} y @returns {Item | undefined} */
  function at(x, y) {
    const [before, time] = [x - 3, x].map((pixel) => instanceOf("overview").convertFromPixel({ xAxisIndex: 0 }, pixel));
    const step = inOrderOfDrawing.findLast((each) => each.start_ns <= time && each.start_ns + each.ns >= before);
    const reading = power.findLast(([each]) => each <= time);
    if (step && !(power.length && y > grids[1].top)) return itemOf(step);
    return reading && { lines: () => [watts(reading[1]), `at ${duration(reading[0])}`] };
  }

  /** @type {(LegendEntry | false)[]} */
  const legend = [
    hasSteps && ["step of this class", themed("accent")],
    !steps.every(isOfClass) && ["other class, or set aside", themed("faint")],
    hasSteps && ["shown below", themed("error")],
    steps.filter(timelineOf).length > 1 && ["can be opened", themed("warning")],
    power.length > 0 && ["power", PALETTE[2]],
    throttled.length > 0 && ["clock held down by the power cap or heat", `${themed("warning")}40`],
  ];
  return {
    option,
    at,
    plot: grids[0],
    extent: { x: extent },
    deepest: Math.max(10, steps.length / 3),
    height: grids[lowest].top + grids[lowest].height + 26,
    label: "The time of each step and the GPU's power, over the whole run.",
    caption: present([
      !steps.every(timelineOf) &&
        "Of each class the page holds a typical step and the slowest. For any other, export the run to Perfetto.",
      steps.some((step) => step.steps > 1) &&
        "Where steps are too many to draw, a bar is the longest of its neighbours.",
    ]).join(" "),
    legend: present(legend),
    table: () =>
      element(
        "div",
        {},
        steps.length > 0 &&
          table("Steps", steps, [
            figure("Start", (step) => step.start_ns, duration),
            text("Kind", kindOf),
            TIME,
            ENERGY,
          ]),
        power.length > 0 &&
          table("Power", power, [
            figure("At", ([time]) => time, duration),
            figure("Power", ([, value]) => value, watts),
          ]),
      ),
  };
}
