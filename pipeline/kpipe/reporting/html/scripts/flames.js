// The flame graphs: that of the kernels by module and operator, and that of the host by line and operator.
import { categoryLegend, colourOfKernel, DARK_GREY, DARK_SLATE, GAPS, GREY, PALETTE, SLATE } from "kpipe/colours.js";
import { kernelNames, labelOf } from "kpipe/data.js";
import { boxSeries, grid } from "kpipe/drawing.js";
import { find, largest, present, sum } from "kpipe/helpers.js";
import { choice, isLeftOut, nameOf } from "kpipe/selection.js";
import { state, view } from "kpipe/state.js";
import { figure, indented, table, text } from "kpipe/table.js";
import { duration, joules, percent, spaced } from "kpipe/units.js";
import { visible } from "kpipe/zoom.js";
/** @import { Box, Chart } from "kpipe/drawing.js" */
/** @import { Selection } from "kpipe/selection.js" */
/** @import { Format } from "kpipe/units.js" */
/** @import { HostPlace, Leaf } from "./payload.d.ts" */

/**
 * @typedef {{ text: string, fill: string, select?: string }} Frame
 * @typedef {{ frames: Frame[], values: number[], isFaded: boolean }} Stack  It has a value for each measure.
 * @typedef {Frame & { values: number[], isFaded: boolean, children: Map<string, Branch> }} Branch
 * @typedef {{ heading: string, format: Format }} Measure
 */

const ROW_HEIGHT = 22;
const DEEPEST_PHASE = 6;

/** @param {string} title @param {Stack[]} stacks */
function treeOf(title, stacks) {
  /** @param {Frame} frame @returns {Branch} */
  const branch = (frame) => ({ ...frame, values: [], isFaded: true, children: new Map() });
  const root = branch({ text: title, fill: DARK_GREY });
  for (const { frames, values, isFaded } of stacks) {
    const path = [root];
    for (const frame of frames) {
      const { children } = path[path.length - 1];
      const child = children.get(frame.text) ?? branch(frame);
      children.set(frame.text, child);
      path.push(child);
    }
    for (const each of path) {
      each.values = values.map((value, i) => value + (each.values[i] ?? 0));
      each.isFaded &&= isFaded;
    }
  }
  return root;
}

/**
 * The widths follow the measure at position `by`.
 * @param {string} id @param {Branch} root @param {Measure[]} measures @param {number} by
 */
function flame(id, root, measures, by) {
  /** @type {(Box & Branch & { share: number })[]} */
  const boxes = [];
  /** @param {Branch} branch @param {number} start @param {number} row */
  function place(branch, start, row) {
    const { text, values, select, children } = branch;
    const share = values[by] / root.values[by];
    const lines = () => [
      text,
      ...measures.map(({ heading, format }, i) => values[i] && `${heading}: ${format(values[i])}`),
      `${percent(share)} of all`,
    ];
    boxes.push({ ...branch, start, end: start + share, share, row, lines, choices: select ? { select } : undefined });
    for (const child of [...children.values()]
      .filter((each) => each.values[by])
      .sort((a, b) => b.values[by] - a.values[by])) {
      place(child, start, row + 1);
      start += child.values[by] / root.values[by];
    }
  }
  place(root, 0, 0);
  const plot = grid({ left: 0, right: 0, top: 0, height: (largest(boxes.map((box) => box.row)) + 1) * ROW_HEIGHT });
  const { series, at } = boxSeries(id, boxes, visible(id, [0, 1]), plot, ROW_HEIGHT);
  /** @type {Omit<Chart, "label" | "caption" | "legend">} */
  const chart = {
    at,
    plot,
    extent: { x: [0, 1] },
    deepest: 10_000,
    height: plot.height,
    option: { grid: [plot], series: [series] },
    table: () =>
      table(`The parts of ${root.text}`, boxes, [
        text(
          "Part",
          (box) => box.text,
          (name, box) => indented(box.row, box.select ? choice(box.select, name) : name),
        ),
        ...measures.map(({ heading, format }, i) =>
          figure(heading, (/** @type {Branch} */ box) => box.values[i] || null, format),
        ),
        figure("Share", (box) => box.share, percent),
      ]),
  };
  return chart;
}

/** @param {string} operator @returns {Frame} */
const operatorFrame = (operator) => ({ text: operator, fill: GREY, select: `operator:${operator}` });

/**
 * Returns modules, or else phases or a category, then the operator and the kernel.
 * @param {Leaf} leaf @returns {Frame[]}
 */
function framesOfKernel(leaf) {
  const { modules } = view();
  /** @type {Frame[]} */
  const frames = [];
  for (let module = modules[leaf.module ?? -1]; module; module = modules[module.parent ?? -1]) {
    frames.unshift({ text: nameOf(module), fill: DARK_SLATE, select: `module:${module.key}` });
  }
  const kernel = kernelNames.get(leaf.kernel_id);
  if (!frames.length) {
    const phases = leaf.phase
      ?.split("/")
      .slice(0, DEEPEST_PHASE)
      .map((name) => name.replaceAll("%2F", "/").replaceAll("%25", "%"));
    const outer = modules.length ? ["outside any module"] : (phases ?? [kernel?.category ?? "other"]);
    frames.push(...outer.map((text) => ({ text, fill: SLATE })));
  }
  if (leaf.operator) frames.push(operatorFrame(leaf.operator));
  return [
    ...frames,
    {
      text: labelOf(leaf.kernel_id),
      fill: colourOfKernel(leaf.kernel_id),
      select: kernel && `kernel:${kernel.kernel_id}`,
    },
  ];
}

/** @param {Selection} selected @returns {Chart | null} */
export function kernelFlame(selected) {
  const { leaves, modules, per } = view();
  const root = treeOf(
    "all kernels",
    leaves.map((leaf) => ({
      frames: framesOfKernel(leaf),
      values: [leaf.ns, leaf.energy_j],
      isFaded: isLeftOut(selected.onGpu, leaf),
    })),
  );
  const [ns, energy] = root.values;
  if (!ns) return null;
  find("#measures").hidden = !energy;
  const isByEnergy = state.measure === "energy_j" && energy > 0;
  const what = `${isByEnergy ? "energy" : "time"} of the kernels ${per}`;
  const hasBackward = modules.some((module) => module.backward_ns);
  return {
    ...flame(
      "flame",
      root,
      [
        { heading: "Time", format: duration },
        { heading: "Energy", format: joules },
      ],
      Number(isByEnergy),
    ),
    label: `A flame graph of the ${what}.`,
    caption: `Width is the ${what}: ${isByEnergy ? joules(energy) : duration(ns)} in all.${hasBackward ? " A module includes its backward pass." : ""}`,
    legend: categoryLegend(leaves.map((leaf) => leaf.kernel_id)),
  };
}

/**
 * Returns the thread, the user's lines, the line in a package, the cause and the operator.
 * @param {HostPlace} place @returns {Frame[]}
 */
function framesOfHost({ thread, callers, location, model_location: modelLocation, operator, cause }) {
  const frames = present([
    thread && { text: thread, fill: SLATE },
    ...[...callers, location].map((line) => line && { text: line, fill: DARK_SLATE, select: `line:${line}` }),
    modelLocation && { text: modelLocation, fill: PALETTE[4], select: `line:${modelLocation}` },
    cause && { text: spaced(cause), fill: GAPS.sync.colour, select: `cause:${cause}` },
    operator && operatorFrame(operator),
  ]);
  return frames.length ? frames : [{ text: "other, or unknown", fill: SLATE }];
}

/** @param {Selection} selected @returns {Chart | null} */
export function hostFlame({ onHost }) {
  const { host, per, timelines } = view();
  const [exposedNs, ns] = [sum(host.map((place) => place.exposed_ns)), sum(host.map((place) => place.ns))];
  if (!ns) return null;
  find("#host-measures").hidden = !exposedNs;
  const isWhole = state.host === "ns" || !exposedNs;
  /**
   * A line also holds what is called from it.
   * @param {HostPlace} place
   */
  const isFaded = (place) =>
    isLeftOut(onHost, place) && place.callers.every((location) => isLeftOut(onHost, { location }));
  const root = treeOf(
    "the host",
    host.map((place) => ({
      frames: framesOfHost(place),
      values: [place.exposed_ns, place.ns],
      isFaded: isFaded(place),
    })),
  );
  // With no work on a GPU, the steps are those that the hook has seen.
  const covers = timelines.length ? per : "in one step, or in the whole run if it has none";
  const what = `${isWhole ? "time of all the host's threads" : "host's time for which the GPU idles"} ${covers}`;
  return {
    ...flame(
      "host",
      root,
      [
        { heading: "GPU idle", format: duration },
        { heading: "Time", format: duration },
      ],
      Number(isWhole),
    ),
    label: `A flame graph of the ${what}.`,
    caption: `Width is the ${what}: ${duration(isWhole ? ns : exposedNs)} in all, as traced.${exposedNs ? " Click a part to see its gaps in the timeline." : ""}`,
    legend: present([
      host.some((place) => place.location) && ["your line", DARK_SLATE],
      host.some((place) => place.model_location) && ["line in a package", PALETTE[4]],
      host.some((place) => place.cause) && ["cause", GAPS.sync.colour],
      host.some((place) => place.operator) && ["operator", GREY],
    ]),
  };
}
