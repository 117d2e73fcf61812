// The one selection: a change, a module, a kernel, an operator, a line or a cause. Every chart asks it what to fade.
import { kernelNames, labelOf } from "kpipe/data.js";
import { element, findAll } from "kpipe/helpers.js";
import { state, view } from "kpipe/state.js";
/** @import { Module } from "kpipe/data.js" */
/** @import { Origin } from "./payload.d.ts" */

/**
 * @typedef {Partial<Origin> & { kernel_id?: number | null, cause?: string | null }} Tags  What is known of a thing that is drawn.
 * @typedef {(tags: Tags) => boolean} Test
 * @typedef {ReturnType<typeof selection>} Selection
 */

/** @param {Module} module @returns {Test} */
function isIn(module) {
  const inside = view().modules.map((each) => `${each.key}/`.startsWith(`${module.key}/`));
  return (tags) => inside[tags.module ?? -1] ?? false;
}

/** @param {string} line @returns {Test} */
const isAt = (line) => (tags) => tags.location === line || tags.model_location === line;

/** A change also selects the module or the kernel that it concerns most, and on the host its line. */
export function selection() {
  const [kind, ...rest] = state.select.split(":");
  const id = rest.join(":");
  const { modules, run, module_of_change: moduleOfChange } = view();
  const change = run.changes.find((each) => each.key === state.select);
  const module =
    kind === "module"
      ? modules.find((each) => each.key === id)
      : change && modules.at(moduleOfChange[change.key] ?? modules.length);
  const kernel = kernelNames.get(kind === "kernel" ? Number(id) : module ? null : change?.kernel_id);
  const [operator, line, cause] = ["operator", "line", "cause"].map((each) => (kind === each ? id : ""));

  /** @type {Test | null} */
  const byPlace = operator ? (tags) => tags.operator === operator : line ? isAt(line) : null;
  /** @type {Test | null} */
  const byKernel = kernel ? (tags) => tags.kernel_id === kernel.kernel_id : null;
  /** @type {Test | null} */
  const byCause = cause ? (tags) => tags.cause === cause : null;
  // Each test is null where the selection says nothing of that side.
  const inMemory = module ? isIn(module) : byPlace;
  const onGpu = inMemory ?? byKernel;
  const onHost = byPlace ?? byCause ?? (change?.location ? isAt(change.location) : null);
  const title =
    change?.title ?? (module ? nameOf(module) : (kernel?.label ?? (operator || line || cause.replaceAll("_", " "))));
  return { change, module, kernel, title, onGpu, onHost, inMemory };
}

/** @param {Test | null} test @param {Tags} tags */
export const isLeftOut = (test, tags) => test !== null && !test(tags);

/** @param {Module} module */
export const nameOf = (module) => (module.count > 1 ? `${module.text} ×${module.count}` : module.text);

/**
 * Returns a button that selects something.
 * @param {string} selects @param {string} text
 */
export function choice(selects, text) {
  const button = element("button", { type: "button", className: "choice" }, text);
  button.dataset.select = selects;
  return button;
}

/** @param {number | null} kernelId */
export const kernelChoice = (kernelId) =>
  kernelNames.has(kernelId) ? choice(`kernel:${kernelId}`, labelOf(kernelId)) : labelOf(kernelId);
/** @param {Module} module */
export const moduleChoice = (module) => choice(`module:${module.key}`, nameOf(module));
/** @param {string} line */
export const lineChoice = (line) => choice(`line:${line}`, line);
/** @param {string} operator */
export const operatorChoice = (operator) => choice(`operator:${operator}`, operator);

/**
 * Presses the buttons of what is selected. A trial and the prediction of the same change go together.
 * @param {ParentNode} within
 */
export function markChoices(within = document) {
  const { change, module, kernel } = selection();
  const isTrial = (/** @type {{ key: string }} */ { key }) => key.startsWith("trial:");
  const alike = change
    ? view().run.changes.filter((each) => each.code === change.code && isTrial(each) !== isTrial(change))
    : [];
  const chosen = [
    state.select,
    `module:${module?.key}`,
    `kernel:${kernel?.kernel_id}`,
    ...alike.map((each) => each.key),
  ];
  for (const button of findAll("[data-select]", within))
    button.ariaPressed = String(chosen.includes(button.dataset.select ?? ""));
}
