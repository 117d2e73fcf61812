// Memory over the recorded steps by kind, and below that the owners of its peak.
const KINDS = ["parameters", "gradients", "optimizer", "other", "activations", "temporary"];
const OWNER_ROW = 26;
const bytes = (count) => scaled(count, "B");
const colourOfKind = (kind) => PALETTE[[0, 4, 6, 9, 1, 3][KINDS.indexOf(kind)]];

function ownerBoxes(owners, selected) {
  const total = sum(owners.map((owner) => owner.bytes));
  let start = 0;
  return owners.toSorted((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind) || b.bytes - a.bytes).map((owner) => {
    const module = view().modules[owner.module];
    const share = owner.bytes / total;
    start += share;
    return {
      ...owner, share, start: start - share, end: start, row: 0, fill: colourOfKind(owner.kind), text: module?.text ?? owner.line ?? owner.kind,
      isFaded: Boolean(selected.module) && !selected.holds(null, owner.module), changes: module && { select: `module:${module.key}` },
      lines: () => [`${bytes(owner.bytes)} of ${owner.kind}`, module?.text, owner.line, `${percent(share)} of the peak`],
    };
  });
}

CHARTS.memory = (selected) => {
  if (!view().memory) return null;
  const { levels, owners, caption } = view().memory;
  const extent = [levels[0].time_ns, Math.max(levels.at(-1).time_ns, levels[0].time_ns + 1)];
  const kinds = KINDS.filter((kind) => levels.some((level) => level[`${kind}_bytes`]));
  const line = (column, more) => ({
    type: "line", step: "end", silent: true, showSymbol: levels.length === 1, data: levels.map((level) => [level.time_ns, level[column]]), ...more,
  });
  const areas = kinds.map((kind) => line(`${kind}_bytes`, { stack: "kinds", color: colourOfKind(kind), lineStyle: { width: 0 }, areaStyle: { opacity: 0.9 } }));
  const hasReserved = levels.some((level) => level.reserved_bytes);
  const plot = grid({ left: 62, top: 10, height: 170 });
  const strip = grid({ left: 62, top: plot.top + plot.height + 34, height: owners.length ? OWNER_ROW : 0 });
  const boxes = ownerBoxes(owners, selected);
  const bar = boxChart("memory", boxes, [0, 1], strip, OWNER_ROW);
  const own = sum(boxes.filter((box) => !box.isFaded).map((box) => box.bytes));

  function at(x, y) {
    if (y > strip.top) return bar.at(x, y);
    const time = echarts.getInstanceByDom(byId("memory").querySelector(".chart")).convertFromPixel({ xAxisIndex: 0 }, x);
    const level = levels.findLast((each) => each.time_ns <= time);
    const parts = () => kinds.map((kind) => `${kind} ${bytes(level[`${kind}_bytes`])}`);
    return level && { lines: () => [`${bytes(level.allocated_bytes ?? level.reserved_bytes)} at ${duration(level.time_ns)}`, ...parts()] };
  }

  const owner = ["Owner", "text", (text, box) => (box.changes ? choice(box.changes.select, text) : text)];
  return {
    at, extent: { x: extent }, height: strip.top + strip.height,
    option: {
      grid: [plot], xAxis: [timeAxis(visible("memory", extent))], yAxis: [axis({ min: 0, splitNumber: 3, axisLabel: { formatter: bytes } })],
      series: [...areas, line("reserved_bytes", { color: colour("faint"), lineStyle: { width: 1.2 } }), bar.series],
    },
    label: "The memory in use over time, by kind, and the owners of its peak.",
    caption: [caption, boxes.length && "The bar is what is alive at the peak.", selected.module && boxes.length && `${selected.module.text} owns ${bytes(own)} of it.`].filter(Boolean).join(" "),
    legend: [...kinds.map((kind) => [kind, colourOfKind(kind)]), hasReserved && [kinds.length ? "reserved" : "in use", colour("faint")]].filter(Boolean),
    table: () => (boxes.length
      ? table([owner, ["Kind", "kind", String], ["Line", "line", String], ["Size", "bytes", bytes], ["Share", "share", percent]], boxes, "The owners of the peak")
      : table([["At", "time_ns", duration], ["In use", "reserved_bytes", bytes]], levels, "Memory in use")),
  };
};
