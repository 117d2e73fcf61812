// Draws each chart into its section, and gives it tips, clicks and a table.
import { showLegend } from "kpipe/colours.js";
import { instanceOf, placeOf } from "kpipe/drawing.js";
import { hostFlame, kernelFlame } from "kpipe/flames.js";
import { element, find, present } from "kpipe/helpers.js";
import { memory } from "kpipe/memory.js";
import { overview } from "kpipe/overview.js";
import { roofline } from "kpipe/roofline.js";
import { selection } from "kpipe/selection.js";
import { choose } from "kpipe/state.js";
import { timeline } from "kpipe/timeline.js";
import { LEAST_DRAG, makeZoomable, pixelOf, zooms } from "kpipe/zoom.js";
/** @import { Chart } from "kpipe/drawing.js" */
/** @import { Selection } from "kpipe/selection.js" */

const DOUBLE_CLICK_MS = 400;
/**
 * By the id of its section. Each returns null if the view has no data for it.
 * @type {Record<string, (selected: Selection) => Chart | null>}
 */
const CHARTS = { overview, timeline, host: hostFlame, flame: kernelFlame, memory, roofline };
/** @type {Record<string, Chart>} */
export const drawn = {};

/** @param {string} id */
function drawChartTable(id) {
  const details = /** @type {HTMLDetailsElement} */ (find(`#${id} details`));
  const isInUse = details.contains(document.activeElement?.closest("table") ?? null);
  if (details.open && !isInUse) find(`#${id} details div`).replaceChildren(drawn[id].table());
}

/** @param {string} id */
function drawChart(id) {
  const [section, place] = [find(`#${id}`), placeOf(id)];
  section.hidden = false; // a hidden chart has no width
  const chart = CHARTS[id](selection());
  section.hidden = !chart;
  if (!chart) return;
  drawn[id] = chart;
  place.style.height = `${chart.height}px`;
  place.ariaLabel = `${chart.label} Plus and minus zoom, the arrows move, and 0 shows all. A table follows.`;
  find(`#${id} .caption`).textContent = chart.caption;
  showLegend(id, chart.legend);
  const instance = instanceOf(id);
  instance.clear();
  instance.resize();
  instance.setOption({ animation: false, textStyle: { fontFamily: "system-ui, sans-serif" }, ...chart.option });
  drawChartTable(id);
}

/** @param {string} id */
function addTip(id) {
  const [place, tip] = [placeOf(id), element("div", { className: "tip", hidden: true })];
  place.after(tip);
  place.addEventListener("pointermove", (event) => {
    const [x, y] = pixelOf(id, event);
    const item = event.buttons ? undefined : drawn[id].at(x, y);
    tip.hidden = !item;
    place.classList.toggle("pointing", Boolean(item?.choices));
    if (!item) return;
    const [title, ...lines] = present(item.lines());
    tip.replaceChildren(element("b", {}, title), lines.map((line) => `\n${line}`).join(""));
    tip.style.cssText = `left: ${Math.max(0, Math.min(x + 12, place.clientWidth - tip.offsetWidth))}px; top: ${y + 16}px`;
  });
  place.addEventListener("pointerleave", () => {
    tip.hidden = true;
  });
}

/**
 * A selection moves the charts aside. So while one is zoomed, a click waits to see whether it is half of a double
 * click.
 * @param {string} id
 */
function addClicks(id) {
  let [pressedAt, waiting] = [0, 0];
  placeOf(id).addEventListener("pointerdown", (event) => {
    pressedAt = event.clientX;
    clearTimeout(waiting);
  });
  placeOf(id).addEventListener("click", (event) => {
    const choices = drawn[id].at(...pixelOf(id, event))?.choices;
    if (!choices || event.detail > 1 || Math.abs(event.clientX - pressedAt) >= LEAST_DRAG) return;
    if (zooms.has(id)) waiting = setTimeout(() => choose(choices), DOUBLE_CLICK_MS);
    else choose(choices);
  });
}

export const drawCharts = () => Object.keys(CHARTS).forEach(drawChart);

export function makeChartsInteractive() {
  for (const id of Object.keys(CHARTS)) {
    addTip(id);
    addClicks(id);
    makeZoomable(
      id,
      () => drawn[id],
      () => drawChart(id),
    );
    find(`#${id} details`).ontoggle = () => drawChartTable(id);
  }
}
