// The whole run: a bar for each step, and the power below.
function throttledSpans(events) {
  const spans = [];
  events.forEach(([time, held], i) => {
    if (held && !events[i - 1]?.[1]) spans.push([{ xAxis: events[i - 1]?.[0] ?? time }, { xAxis: time }]);
    if (held) spans.at(-1)[1].xAxis = time;
  });
  return spans;
}

CHARTS.overview = () => {
  if (!view().overview) return null;
  const { extent, steps, power, clock_events: clockEvents, limit_w: limit } = view().overview;
  const range = visible("overview", extent);
  const grids = [steps.length && 70, power.length && 110].map((height, i) => grid({ left: 62, top: 10 + (i && steps.length ? 90 : 0), height: height || 1 }));
  const lowest = power.length ? 1 : 0;
  const whichOf = (step) => view().timelines.find((each) => each.start_ns === step.start_ns)?.which;
  const fillOf = (step) => (step.start_ns === shownTimeline()?.start_ns ? colour("error") : step.kind === "steady" ? colour("accent") : colour("faint"));
  const longest = 1.2 * largest(steps.filter((step) => step.kind === "steady").map((step) => step.ns)) || largest(steps.map((step) => step.ns));
  const stepBar = ({ dataIndex, coordSys }, api) => {
    const step = steps[dataIndex];
    const [[x, y], [end, bottom]] = [api.coord([step.start_ns, Math.min(longest, step.ns)]), api.coord([step.start_ns + step.ns, 0])];
    const shape = echarts.graphic.clipRectByRect({ x, y, width: Math.max(1, end - x - 1), height: bottom - y }, coordSys);
    return shape && { type: "rect", shape, style: { fill: fillOf(step) } };
  };
  const throttled = throttledSpans(clockEvents);
  const option = {
    grid: grids,
    xAxis: grids.map((_, i) => timeAxis(range, { gridIndex: i, show: i === lowest })),
    yAxis: [
      axis({ gridIndex: 0, show: steps.length > 0, min: 0, max: longest || 1, interval: longest || 1, axisLabel: { formatter: (ns) => (ns ? duration(ns) : "step") } }),
      axis({ gridIndex: 1, show: power.length > 0, min: 0, max: Math.ceil(largest([limit, ...power.map(([, value]) => value)]) / 95) * 100, splitNumber: 3, axisLabel: { formatter: watts } }),
    ],
    series: [
      { type: "custom", silent: true, renderItem: stepBar, progressive: 0, data: steps.map((step) => [step.start_ns, 0]) },
      {
        type: "line", xAxisIndex: 1, yAxisIndex: 1, silent: true, data: power, showSymbol: false, color: PALETTE[1], lineStyle: { width: 1.2 },
        markArea: { data: throttled, itemStyle: { color: colour("warning"), opacity: 0.15 } },
        markLine: {
          symbol: "none", data: limit && power.length ? [{ yAxis: limit }] : [], lineStyle: { color: colour("faint") },
          label: { position: "insideStartTop", color: colour("faint"), textBorderWidth: 0, formatter: () => `limit ${watts(limit)}` },
        },
      },
    ],
  };

  function at(x, y) {
    const time = echarts.getInstanceByDom(byId("overview").querySelector(".chart")).convertFromPixel({ xAxisIndex: 0 }, x);
    const [step, reading] = [steps.findLast((each) => each.start_ns <= time), power.findLast(([each]) => each <= time)];
    if (!step || (power.length && y > grids[1].top)) return reading && { lines: () => [watts(reading[1]), `at ${duration(reading[0])}`] };
    const lines = () => [`${duration(step.ns)}, ${spaced(step.kind)}`, step.energy_j && joules(step.energy_j), step.steps > 1 && `the longest of ${step.steps} steps here`];
    return { lines, changes: whichOf(step) && { step: whichOf(step) } };
  }

  const hasOthers = steps.some((step) => step.kind !== "steady");
  return {
    option, at, extent: { x: extent }, height: grids[lowest].top + grids[lowest].height + 26,
    label: "The time of each step and the GPU's power, over the whole run.",
    caption: steps.some((step) => step.steps > 1) ? "Where steps are too many to draw, a bar is the longest of its neighbours." : "",
    legend: [
      steps.length && ["steady step", colour("accent")], hasOthers && ["other class, or set aside", colour("faint")], view().has_steps && ["shown below", colour("error")],
      power.length && ["power", PALETTE[1]], throttled.length && ["clock held down by the power cap or heat", `${colour("warning")}40`],
    ].filter(Boolean),
    table: () => element("div", {},
      steps.length > 0 && table([["Start", "start_ns", duration], ["Kind", "kind", spaced], TIME, ENERGY], steps, "Steps"),
      power.length > 0 && table([["At", 0, duration], ["Power", 1, watts]], power, "Power")),
  };
};
