// Memory over the recorded steps by kind, and below that the owners of its peak.
import { GREY, PALETTE, themed } from "kpipe/colours.js";
import { axis, boxSeries, grid, instanceOf, timeAxis } from "kpipe/drawing.js";
import { present, sum } from "kpipe/helpers.js";
import { choice, isLeftOut, lineChoice } from "kpipe/selection.js";
import { view } from "kpipe/state.js";
import { figure, table, text } from "kpipe/table.js";
import { bytes, duration, percent } from "kpipe/units.js";
import { visible } from "kpipe/zoom.js";
/** @import { Chart, Item, Range } from "kpipe/drawing.js" */
/** @import { LegendEntry } from "kpipe/colours.js" */
/** @import { Selection } from "kpipe/selection.js" */
/** @import { MemoryLevel, MemoryOwner } from "./payload.d.ts" */

const KINDS = /** @type {const} */ (["parameters", "gradients", "optimizer", "other", "activations", "temporary"]);
const OWNER_ROW = 26;
/** @param {string} kind */
const placeOfKind = (kind) => KINDS.findIndex((each) => each === kind);
/** @param {string} kind */
const colourOfKind = (kind) => PALETTE[[0, 4, 6, 9, 1, 3][placeOfKind(kind)]] ?? GREY;

/** @param {MemoryOwner[]} owners @param {Selection} selected */
function ownerBoxes(owners, selected) {
  const total = sum(owners.map((owner) => owner.bytes));
  let end = 0;
  return owners
    .toSorted((a, b) => placeOfKind(a.kind) - placeOfKind(b.kind) || b.bytes - a.bytes)
    .map((owner) => {
      const [module, line] = [view().modules.at(owner.module ?? Infinity), owner.model_location ?? owner.location];
      const share = owner.bytes / total;
      const select = module ? `module:${module.key}` : line && `line:${line}`;
      end += share;
      return {
        ...owner,
        share,
        line,
        select,
        start: end - share,
        end,
        row: 0,
        fill: colourOfKind(owner.kind),
        text: module?.text ?? line ?? owner.kind,
        isFaded: isLeftOut(selected.inMemory, owner),
        choices: select ? { select } : undefined,
        lines: () => [
          `${bytes(owner.bytes)} of ${owner.kind}`,
          module?.text,
          owner.operator,
          line,
          `${percent(share)} of the peak`,
        ],
      };
    });
}

/** @param {Selection} selected @returns {Chart | null} */
export function memory(selected) {
  const known = view().memory;
  if (!known) return null;
  const { levels, owners, caption } = known;
  /** @type {Range} */
  const extent = [levels[0].time_ns, Math.max(levels[levels.length - 1].time_ns, levels[0].time_ns + 1)];
  const kinds = KINDS.filter((kind) => levels.some((level) => level[`${kind}_bytes`]));
  /** A level lasts until the next. @param {(level: MemoryLevel) => number | null} height @param {object} more */
  const line = (height, more) => ({
    type: "line",
    silent: true,
    showSymbol: levels.length === 1,
    data: levels.flatMap((level, i) => [level, levels[i + 1] ?? level].map(({ time_ns }) => [time_ns, height(level)])),
    ...more,
  });
  // Each area includes the kinds below it, and so the highest is drawn first.
  const areas = kinds
    .map((kind, i) =>
      line((level) => sum(kinds.slice(0, i + 1).map((each) => level[`${each}_bytes`])), {
        color: colourOfKind(kind),
        lineStyle: { width: 0 },
        areaStyle: { opacity: 1 },
      }),
    )
    .reverse();
  const plot = grid({ left: 62, top: 10, height: 170 });
  const strip = grid({ left: 62, top: plot.top + plot.height + 34, height: owners.length ? OWNER_ROW : 0 });
  const boxes = ownerBoxes(owners, selected);
  const bar = boxSeries("memory", boxes, [0, 1], strip, OWNER_ROW);
  const own = sum(boxes.filter((box) => !box.isFaded).map((box) => box.bytes));

  /** @param {number} x @param {number} y @returns {Item | undefined} */
  function at(x, y) {
    if (y > strip.top) return bar.at(x, y);
    const time = instanceOf("memory").convertFromPixel({ xAxisIndex: 0 }, x);
    const level = levels.findLast((each) => each.time_ns <= time);
    if (!level) return undefined;
    const parts = kinds.map((kind) => `${kind} ${bytes(level[`${kind}_bytes`] ?? 0)}`);
    return {
      lines: () => [
        `${bytes(level.allocated_bytes ?? level.reserved_bytes ?? 0)} at ${duration(level.time_ns)}`,
        ...parts,
      ],
    };
  }

  /** @type {LegendEntry[]} */
  const legend = kinds.map((kind) => [kind, colourOfKind(kind)]);
  if (levels.some((level) => level.reserved_bytes))
    legend.push([kinds.length ? "reserved" : "in use", themed("faint")]);
  const name = selected.module?.text ?? selected.title;
  const ofSelection =
    selected.inMemory && (own ? `${name} owns ${bytes(own)} of it.` : `None of it is known to belong to ${name}.`);
  return {
    at,
    plot,
    legend,
    extent: { x: extent },
    deepest: Math.max(1, levels.length / 10),
    height: strip.top + strip.height,
    option: {
      grid: [plot],
      xAxis: [timeAxis(visible("memory", extent))],
      yAxis: [axis({ min: 0, splitNumber: 3, axisLabel: { formatter: bytes } })],
      series: [
        ...areas,
        line((level) => level.reserved_bytes, { color: themed("faint"), lineStyle: { width: 1.2 } }),
        bar.series,
      ],
    },
    label: "The memory in use over time, by kind, and the owners of its peak.",
    caption: present([caption, ...(boxes.length ? ["The bar is what is alive at the peak.", ofSelection] : [])]).join(
      " ",
    ),
    table: () =>
      boxes.length
        ? table("The owners of the peak", boxes, [
            text(
              "Owner",
              (box) => box.text,
              (name, box) => (box.select ? choice(box.select, name) : name),
            ),
            text("Kind", (box) => box.kind),
            text("Operator", (box) => box.operator),
            text("Line", (box) => box.line, lineChoice),
            figure("Size", (box) => box.bytes, bytes),
            figure("Share", (box) => box.share, percent),
          ])
        : table("Memory in use", levels, [
            figure("At", (level) => level.time_ns, duration),
            figure("In use", (level) => level.reserved_bytes, bytes),
          ]),
  };
}
