// One step as it ran: the host's ranges and calls, the GPU's streams and gaps, and the critical path.
const LANE_HEIGHT = 22;
const PLACES = { gpu: { text: "GPU", colour: "#4b5563" }, host: { text: "host", colour: "#b8620a" } };
const shownTimeline = () => view().timelines.find((each) => each.which === state.step) ?? view().timelines[0];

// Return what an event of a lane is called, its colour, and what else there is to say of it.
function describeEvent(kind, texts, [, , what, events, kernelId, module]) {
  const others = events > 1 && `the longest of ${amount(events)} events that are drawn as one`;
  if (kind === "idle") return { title: "Idle", fill: GAPS[what].colour, note: GAPS[what].text, isGap: true };
  if (kind === "path") return { title: "Critical path", text: PLACES[what].text, fill: PLACES[what].colour, note: `through the ${PLACES[what].text}` };
  if (kind === "ranges") return { title: texts[what], text: texts[what], fill: "#56708f" };
  if (kind === "calls") return { title: texts[what], text: texts[what], fill: /Synchronize/.test(texts[what]) ? GAPS.sync.colour : "#66717d", note: others };
  if (kernelId === null) return { title: texts[what], text: texts[what], fill: PALETTE.at(-1), note: others, isWork: true };
  const note = [view().modules[module]?.key.replaceAll("/", " › "), others].filter(Boolean).join("\n");
  return { title: labelOf(kernelId), text: labelOf(kernelId), fill: colourOfKernel(kernelId), note, kernelId, module, isWork: true };
}

CHARTS.timeline = (selected) => {
  const shown = shownTimeline();
  if (!shown?.lanes.length) return null;
  byId("steps").hidden = shown.which === "run";
  const extent = [-shown.lead_ns, shown.ns];
  const range = visible("timeline", extent);
  const sides = grid({ left: 92, top: 4, height: shown.lanes.length * LANE_HEIGHT });
  const boxes = shown.lanes.flatMap((lane, row) => lane.events.map((event) => {
    const about = describeEvent(lane.kind, shown.texts, event);
    const [start, ns] = event;
    return {
      ...about, start, ns, end: start + ns, row, lane: lane.title || "Inner ranges", changes: about.kernelId && { select: `kernel:${about.kernelId}` },
      // A fix that concerns no kernel concerns the gaps between them.
      isFaded: about.isWork && (selected.isNarrow ? !selected.holds(about.kernelId, about.module) : Boolean(selected.fix)),
      isChosen: about.isWork && selected.isNarrow && selected.holds(about.kernelId, about.module),
      lines: () => [about.title, `${duration(ns)}, from ${duration(start)}`, about.note],
    };
  }));
  const { series, at } = boxChart("timeline", boxes, range, sides, LANE_HEIGHT);
  const before = { type: "line", silent: true, data: [], markLine: { symbol: "none", label: { show: false }, lineStyle: { color: colour("ink") }, data: shown.lead_ns ? [{ xAxis: 0 }] : [] } };
  const title = { typical: "This typical step", slowest: "The slowest steady step", run: "The run" }[shown.which];
  const causes = distinct(shown.lanes.find((lane) => lane.kind === "idle")?.events.map((event) => event[2]) ?? []);
  const columns = [
    ["Start", "start", duration], TIME, ["Where", "lane"], ["What", "title", (text, box) => (box.kernelId ? kernelChoice(box.kernelId) : text)],
    ["Note", "note", (note) => note || ""],
  ];
  return {
    at, extent: { x: extent }, height: sides.height + 32,
    option: {
      grid: [sides], xAxis: timeAxis(range), series: [series, before],
      yAxis: axis({ type: "category", inverse: true, data: shown.lanes.map((lane) => lane.title), axisLabel: { interval: 0, fontSize: 11, width: 84, overflow: "truncate" } }),
    },
    label: `${title}: the host's ranges and calls, the GPU's kernels and gaps, and the critical path.`,
    caption: [
      `${title} took ${duration(shown.ns)}${shown.energy_j ? ` and ${joules(shown.energy_j)}` : ""} as traced.`,
      shown.lead_ns && "It begins at the dashed line, and the host runs ahead of it.",
      `The critical path is ${shown.is_simulated ? "that of the step with no profiler" : "as traced"}.`,
      shown.is_joined && "Short events that follow each other are drawn as one.",
      "Scroll or drag to zoom, and click a kernel to select it.",
    ].filter(Boolean).join(" "),
    legend: [...categoryLegend(boxes.map((box) => box.kernelId)), ...causes.map((cause) => [`idle: ${GAPS[cause].text}`, GAPS[cause].colour])],
    table: () => table(columns, boxes.filter((box) => box.end >= range[0] && box.start <= range[1]).sort((a, b) => a.start - b.start), "The events in view"),
  };
};
