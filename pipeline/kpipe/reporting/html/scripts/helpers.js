// Helpers for lists and for the document. Names come from traces, so they only ever become text nodes.
/** @typedef {Node | string | false | null | undefined | 0} Child */

/** @template T @param {T[]} values */
export const distinct = (values) => [...new Set(values)];
/** @template T @param {(T | false | null | undefined | 0 | "")[]} values */
export const present = (values) => /** @type {T[]} */ (values.filter(Boolean));
/** @param {(number | null)[]} values @returns {number} */
export const sum = (values) => present(values).reduce((total, value) => total + value, 0);
/** @param {(number | null)[]} values @returns {number} */
export const largest = (values) => present(values).reduce((most, value) => Math.max(most, value), 0);

/**
 * Adds up the times of the rows that have the same key. The largest sum comes first.
 * @template {{ ns: number }} Row @template Key @param {Row[]} rows @param {(row: Row) => Key | null | undefined} keyOf
 */
export function timesBy(rows, keyOf) {
  /** @type {Map<Key, number>} */
  const times = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (key !== null && key !== undefined) times.set(key, (times.get(key) ?? 0) + row.ns);
  }
  return [...times].sort((a, b) => b[1] - a[1]);
}

/**
 * Returns an element that the template is known to have.
 * @param {string} selector
 */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @param {string} selector */
export const findInput = (selector) => /** @type {HTMLInputElement & HTMLSelectElement} */ (find(selector));
/** @param {string} selector @param {ParentNode} within */
export const findAll = (selector, within = document) =>
  /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<Omit<HTMLElementTagNameMap[Tag], "style">> & { style?: string }} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}
