// The panel that describes what is selected.
import { element, find, present, sum, timesBy } from "kpipe/helpers.js";
import { POINT_COLUMNS } from "kpipe/roofline.js";
import { kernelChoice, lineChoice, moduleChoice, operatorChoice, selection } from "kpipe/selection.js";
import { choose, view } from "kpipe/state.js";
import { KERNEL, table, TIME } from "kpipe/table.js";
import { bytes, counted, duration, energyWithInterval, percent, spaced } from "kpipe/units.js";
/** @import { Module } from "kpipe/data.js" */
/** @import { Child } from "kpipe/helpers.js" */
/** @import { Selection } from "kpipe/selection.js" */
/** @import { Change, Energy, KernelName, Leaf, Origin } from "./payload.d.ts" */

/** @typedef {[term: string, ...values: Child[]]} Fact  One with no value is left out. */

const MOST_LISTED = 4;
const MOST_ROWS = 8;

/** @param {string[] | null | undefined} texts */
const asCode = (texts) => (texts ?? []).map((text) => element("code", {}, text));
/** @param {Energy} row */
const energyOf = (row) =>
  row.energy_j && `${energyWithInterval(row.energy_j, row)}${row.method ? `, ${spaced(row.method)}` : ""}`;
/**
 * Returns the few keys with the most time.
 * @template {{ ns: number }} Row @template Key @param {Row[]} rows @param {(row: Row) => Key | null} keyOf
 */
const mainOnes = (rows, keyOf) =>
  timesBy(rows, keyOf)
    .slice(0, MOST_LISTED)
    .map(([key]) => key);

/**
 * Returns the lines behind some work: those in the model's package, and those of the user.
 * @param {(Omit<Origin, "module"> & { ns: number })[]} rows @returns {Fact}
 */
function source(rows) {
  return [
    "Source",
    ...[...mainOnes(rows, (row) => row.model_location), ...mainOnes(rows, (row) => row.location)].map(lineChoice),
  ];
}

/** @param {Leaf[]} leaves @returns {Fact} */
const modulesOf = (leaves) => [
  "Modules",
  ...mainOnes(leaves, (leaf) => leaf.module).map((index) => moduleChoice(view().modules[index])),
];

/** @param {string} name */
function nameToCopy(name) {
  const shown = element("code", { className: "name", tabIndex: 0 }, name);
  const button = element("button", { type: "button", id: "copy" }, "Copy the name");
  button.onclick = async () => {
    getSelection()?.selectAllChildren(shown);
    try {
      await navigator.clipboard.writeText(name);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: copy it now";
    }
  };
  return element("div", {}, shown, button);
}

/** @param {Change} change @param {Selection} selected @returns {Fact[]} */
function aboutChange(change, { module, kernel }) {
  return [
    ["Outcome", change.outcome],
    ["How", change.remedy.replaceAll("`", "")],
    ["Place", ...asCode(present([change.place]))],
    ["Concerns", module ? moduleChoice(module) : kernel && kernelChoice(kernel.kernel_id)],
  ];
}

/** @param {KernelName} kernel @param {Leaf[]} leaves @returns {Fact[]} */
function aboutKernel(kernel, leaves) {
  const row = view().kernels.find((each) => each.kernel_id === kernel.kernel_id);
  const time =
    row?.ns &&
    `${duration(row.ns)} in ${counted(row.launches, "launch", "launches")}, ${percent(row.share ?? 0)} of the kernel time ${view().per}`;
  return [
    ["Full name", nameToCopy(kernel.name)],
    ["Category", kernel.category],
    ["Time", time],
    ["Energy", row && energyOf(row)],
    source(leaves),
    modulesOf(leaves),
    ["Shapes", ...asCode(row?.operators)],
  ];
}

/** @param {Module} module @param {Leaf[]} leaves @returns {Fact[]} */
function aboutModule(module, leaves) {
  const passes =
    module.forward_ns && module.backward_ns
      ? `: ${duration(module.forward_ns)} forward and ${duration(module.backward_ns)} backward`
      : "";
  return [
    [
      "Paths",
      ...asCode(module.paths),
      module.count > module.paths.length && `and ${module.count - module.paths.length} more`,
    ],
    ["Time", `${duration(module.time_ns)} ${view().per}${passes}`],
    ["Energy", energyOf(module)],
    source(leaves),
  ];
}

/**
 * Describes an operator, a line or a cause.
 * @param {Selection} selected @param {Leaf[]} leaves @returns {Fact[]}
 */
function aboutPlace({ onHost, title }, leaves) {
  const places = view().host.filter((place) => onHost?.(place) || place.callers.includes(title));
  const [ns, exposedNs, kernelNs] = [
    places.map((each) => each.ns),
    places.map((each) => each.exposed_ns),
    leaves.map((each) => each.ns),
  ].map(sum);
  const functions = mainOnes(places, (place) =>
    (place.location ?? place.model_location) === title ? place.function : null,
  );
  const all = [...places, ...leaves];
  return [
    [
      "Host",
      ns && `${duration(ns)} ${view().per}${exposedNs ? `, and the GPU idles for ${duration(exposedNs)} of that` : ""}`,
    ],
    ["Kernels", kernelNs && `${duration(kernelNs)} ${view().per}`],
    ["Function", ...asCode(functions)],
    source(all),
    ["Operators", ...mainOnes(all, (each) => each.operator).map(operatorChoice)],
    modulesOf(leaves),
  ];
}

/** @param {Selection} selected @param {Leaf[]} leaves */
function tableOf({ kernel }, leaves) {
  const points = view()
    .points.filter((point) => kernel && point.kernel_id === kernel.kernel_id)
    .slice(0, MOST_ROWS);
  if (kernel) return points.length > 0 && table("Its points on the roofline", points, POINT_COLUMNS);
  const kernels = timesBy(leaves, (leaf) => leaf.kernel_id)
    .slice(0, MOST_ROWS)
    .map(([id, ns]) => ({ kernel_id: id, ns }));
  return kernels.length > 0 && table("Its kernels", kernels, [KERNEL, TIME]);
}

export function drawDetails() {
  const selected = selection();
  const { change, module, kernel, title, onGpu, inMemory } = selected;
  const panel = find("#details");
  const hadFocus = panel.contains(document.activeElement);
  panel.hidden = !title;
  document.body.classList.toggle("with-details", !panel.hidden);
  if (panel.hidden) return;

  const leaves = view().leaves.filter((leaf) => onGpu?.(leaf));
  const atThePeak = sum((view().memory?.owners ?? []).filter((owner) => inMemory?.(owner)).map((owner) => owner.bytes));
  /** @type {Fact[]} */
  const facts = [
    ...(change ? aboutChange(change, selected) : []),
    ...(module
      ? aboutModule(module, leaves)
      : kernel
        ? aboutKernel(kernel, leaves)
        : change
          ? []
          : aboutPlace(selected, leaves)),
    ["Memory", atThePeak && `${bytes(atThePeak)} at the peak`],
  ];
  const entries = facts.flatMap(([term, ...values]) => {
    const shown = present(values).map((value) => element("div", {}, value));
    return shown.length ? [element("dt", {}, term), element("dd", {}, ...shown)] : [];
  });
  const close = element("button", { type: "button", id: "close", onclick: () => choose({ select: "" }) }, "Close");
  panel.replaceChildren(
    element("header", {}, element("h2", {}, title), close),
    element("dl", {}, ...entries),
    element("div", { className: "scroll" }, tableOf(selected, leaves)),
  );
  if (hadFocus) panel.focus();
}
