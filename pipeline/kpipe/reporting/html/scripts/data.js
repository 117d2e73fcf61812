// The page's data. payload.py says what it holds.
import { find } from "kpipe/helpers.js";
/** @import * as payload from "./payload.d.ts" */

/**
 * @typedef {payload.Module & { key: string }} Module  Its key is the chain of classes from the outermost module.
 * @typedef {Omit<payload.View, "modules"> & { modules: Module[], run: payload.RunData, runIndex: number, index: number }} View
 */

/**
 * Rows come with their column names given once.
 * @param {string} _ @param {{ columns?: string[], rows?: unknown[][] }} value
 */
function unpack(_, value) {
  const { columns, rows } = value ?? {};
  return columns && rows ? rows.map((row) => Object.fromEntries(columns.map((name, i) => [name, row[i]]))) : value;
}

/**
 * Parents come before their children.
 * @param {payload.Module[]} modules
 */
function withKeys(modules) {
  /** @type {Module[]} */
  const keyed = [];
  for (const module of modules) {
    keyed.push({ ...module, key: module.parent === null ? module.text : `${keyed[module.parent].key}/${module.text}` });
  }
  return keyed;
}

/** @type {payload.Page} */
export const data = JSON.parse(find("#data").textContent, unpack);

/** @type {View[]} */
export const views = data.runs.flatMap((run, runIndex) =>
  run.views.map((view, index) => {
    const key = data.differences ? "AB"[runIndex] : view.key;
    return { ...view, key, run, runIndex, index, modules: withKeys(view.modules) };
  }),
);

const differing = (data.differences?.kernels ?? []).flatMap((row) => row.kernel ?? []);
/** @type {Map<number | null | undefined, payload.KernelName>} */
export const kernelNames = new Map(
  [...differing, ...data.runs.flatMap((run) => run.names)].map((each) => [each.kernel_id, each]),
);

/** @param {number | null} kernelId */
export const labelOf = (kernelId) => kernelNames.get(kernelId)?.label ?? "other kernels";
