// Draws the page for the reader's choices, and listens for new ones.
import { drawCharts, makeChartsInteractive } from "kpipe/charts.js";
import { data, views } from "kpipe/data.js";
import { drawDetails } from "kpipe/details.js";
import { find, findAll, findInput } from "kpipe/helpers.js";
import { fillFilters } from "kpipe/roofline.js";
import { markChoices, selection } from "kpipe/selection.js";
import { choose, readUrl, state, view } from "kpipe/state.js";
import { drawDifferences, drawOpenTab, drawTables } from "kpipe/tables.js";
import { zooms } from "kpipe/zoom.js";
/** @import { View } from "kpipe/data.js" */
/** @import { State } from "kpipe/state.js" */

/** @type {View | null} */
let drawnView = null;
/**
 * The button that made the selection, to which the focus returns.
 * @type {HTMLElement | null}
 */
let opener = null;

/** @param {View} shown */
function changeView(shown) {
  drawnView = shown;
  zooms.clear();
  findInput("#view").selectedIndex = views.indexOf(shown);
  for (const part of findAll("[data-run]")) part.hidden = Number(part.dataset.run) !== shown.runIndex;
  for (const part of findAll("[data-view]")) part.hidden = Number(part.dataset.view) !== shown.index;
  fillFilters();
  drawTables();
}

function updateControls() {
  for (const name of /** @type {const} */ (["phase", "category"])) {
    const list = findInput(`#${name}`);
    list.value = state[name];
    if (list.value !== state[name]) state[name] = list.value = ""; // this view has no such choice
  }
  for (const button of findAll("button[data-set]")) {
    button.ariaPressed = String(
      state[/** @type {keyof State} */ (button.dataset.set)] === button.getAttribute("value"),
    );
  }
  findInput("#alone").checked = Boolean(state.alone);
  find("label:has(#alone)").hidden = !selection().onGpu;
}

function update() {
  if (view() !== drawnView) changeView(view());
  updateControls();
  const wasInDetails = find("#details").contains(document.activeElement);
  drawDetails();
  if (wasInDetails && find("#details").hidden) opener?.focus();
  markChoices();
  drawCharts();
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  update();
}

document.addEventListener("click", ({ target, detail: clicks }) => {
  const button = /** @type {HTMLElement} */ (target).closest("button");
  if (!button) return;
  const { select, set } = button.dataset;
  if (set) choose({ [set]: button.value });
  if (!select) return;
  if (!find("#details").contains(button)) opener = button;
  choose({ select: select === state.select ? "" : select });
  if (!clicks && state.select) find("#details").focus({ preventScroll: true }); // it was pressed by keyboard
});
document.addEventListener("change", ({ target }) => {
  const input = /** @type {HTMLInputElement & HTMLSelectElement} */ (target);
  if (input.id === "view") choose({ view: views[input.selectedIndex].key });
  else if (input.id === "alone") choose({ alone: input.checked ? "1" : "" });
  else if (input.dataset.set) choose({ [input.dataset.set]: input.value });
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && state.select) choose({ select: "" });
});
find("#search").addEventListener("input", drawOpenTab);
addEventListener("choice", update);
addEventListener("resize", drawCharts);
addEventListener("popstate", () => {
  readUrl();
  update();
});

const system = matchMedia("(prefers-color-scheme: dark)");
system.onchange = () => setTheme(system.matches);
find("#theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
makeChartsInteractive();
if (data.differences) drawDifferences(data.differences);
readUrl();
setTheme(system.matches);
performance.mark("drawn");
