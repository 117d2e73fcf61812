// The colours that the charts share, and their legends.
import { kernelNames } from "kpipe/data.js";
import { distinct, element, find } from "kpipe/helpers.js";

/** @typedef {[text: string, colour: string]} LegendEntry */

export const PALETTE = [
  "#2f6fc4",
  "#b8620a",
  "#177f60",
  "#b8437f",
  "#7561bb",
  "#8c6d31",
  "#12808f",
  "#c43d36",
  "#6b7830",
  "#66717d",
];
export const [GREY, DARK_GREY, SLATE, DARK_SLATE] = ["#66717d", "#4b5563", "#56708f", "#4a6284"];
export const FADED = 0.18; // the opacity of what the selection leaves out
const CATEGORIES = [
  "gemm",
  "elementwise",
  "attention",
  "copy",
  "convolution",
  "normalisation",
  "optimizer",
  "communication",
  "reduction",
];

/** The kinds of gap on the GPU. */
export const GAPS = {
  sync: { heading: "After a wait", text: "the host had waited for the GPU, and had nothing queued", colour: "#c43d36" },
  host: { heading: "Host", text: "the host had not yet launched the next work", colour: "#d99114" },
  queued: { heading: "Queued", text: "the work was launched, and had not begun", colour: "#7d9cc0" },
  unknown: { heading: "Unknown", text: "the next work's call was not traced", colour: GREY },
};
export const GAP_KINDS = /** @type {(keyof typeof GAPS)[]} */ (Object.keys(GAPS));

/**
 * Returns a colour of the light or the dark theme.
 * @param {string} name
 */
export const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
/** @param {string | null | undefined} category */
const colourOfCategory = (category) => PALETTE[CATEGORIES.indexOf(category ?? "")] ?? GREY;
/** @param {number | null} kernelId */
export const colourOfKernel = (kernelId) => colourOfCategory(kernelNames.get(kernelId)?.category);

/** @param {(number | null | undefined)[]} kernelIds @returns {LegendEntry[]} */
export function categoryLegend(kernelIds) {
  const categories = distinct(kernelIds.map((id) => kernelNames.get(id)?.category ?? ""));
  return categories
    .filter((each) => CATEGORIES.includes(each))
    .sort()
    .map((each) => [each, colourOfCategory(each)]);
}

/** @param {string} sectionId @param {LegendEntry[]} entries */
export function showLegend(sectionId, entries) {
  const shown = entries.map(([text, fill]) =>
    element("span", {}, element("i", { style: `background: ${fill}` }), text),
  );
  find(`#${sectionId} .legend`).replaceChildren(...shown);
}
