// The formats of core/units.py. The tests give both the same cases.
/** @import { Energy } from "./payload.d.ts" */
/** @typedef {(value: number) => string} Format */

/** @type {[string, number][]} */
export const TIME_UNITS = [
  ["s", 1e9],
  ["ms", 1e6],
  ["µs", 1e3],
];
const PREFIXES = ["n", "µ", "m", "", "k", "M", "G", "T", "P"];

/** @type {Format} */
export function digits(value) {
  const decimals =
    Math.abs(value) >= 99.95 || !value ? 0 : Math.min(20, 2 - Math.floor(Math.log10(Math.abs(value) / 0.9995)));
  return value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** @type {Format} */
export function duration(ns) {
  const unit = TIME_UNITS.find(([, size]) => Math.abs(ns) >= size * 0.9995);
  return unit ? `${digits(ns / unit[1])} ${unit[0]}` : `${Math.round(ns)} ns`;
}

/** @param {number} value @param {string} unit */
export function scaled(value, unit) {
  const isPlain = !value || (["J", "W"].includes(unit) && Math.abs(value) >= 1 && Math.abs(value) < 1e5);
  const power = isPlain ? 0 : Math.max(-3, Math.min(5, Math.floor(Math.log10(Math.abs(value) / 0.9995) / 3)));
  return `${digits(value / 1000 ** power)} ${PREFIXES[power + 3]}${unit}`;
}

/** @type {Format} */
export const joules = (value) => scaled(value, "J");
/** @type {Format} */
export const watts = (value) => scaled(value, "W");
/** @type {Format} */
export const bytes = (value) => scaled(value, "B");
/** @type {Format} */
export const amount = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : 1 });

/** @type {Format} */
export function percent(share) {
  const isNearAnEnd = (share !== 0 && Math.abs(share) < 0.0995) || (share > 0.995 && share < 0.9995);
  return `${(100 * share).toFixed(isNearAnEnd ? 1 : 0)}%`;
}

/** @param {number} number @param {string} one */
export const counted = (number, one, several = `${one}s`) =>
  `${amount(number)} ${amount(number) === "1" ? one : several}`;
/** @param {Format} format @returns {Format} */
export const signed = (format) => (value) => `${value > 0 ? "+" : ""}${format(value)}`;
/** @param {string} code */
export const spaced = (code) => code.replaceAll("_", " ");

/**
 * Formats a figure with the wider side of its interval, or the interval alone where that is wider than the figure.
 * @param {number} value @param {number} low @param {number} high @param {Format} format
 */
export function plusMinus(value, low, high, format = duration) {
  const side = Math.max(high - value, value - low);
  if (2 * side > Math.abs(value)) return low > 0 ? `${format(low)} to ${format(high)}` : `up to ${format(high)}`;
  return `${format(value)} ±${Math.max(1, Math.round((100 * side) / value))}%`;
}

/** @param {number} value @param {Partial<Energy>} row */
export function energyWithInterval(value, { energy_low_j: low, energy_high_j: high }) {
  return value && high ? plusMinus(value, low ?? 0, high, joules) : joules(value);
}
