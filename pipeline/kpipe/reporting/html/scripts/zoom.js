// Zooming by wheel, drag, keys and buttons. It works in pixels, and so alike on linear and logarithmic axes.
import { placeOf } from "kpipe/drawing.js";
import { find, findAll } from "kpipe/helpers.js";
/** @import { Chart, Range } from "kpipe/drawing.js" */

export const LEAST_DRAG = 6; // pixels
const AXES = /** @type {const} */ (["x", "y"]);
/** @type {Record<string, Range>} The shares of an axis that a key makes the whole. */
const KEYS = { "+": [0.25, 0.75], "=": [0.25, 0.75], "-": [-0.5, 1.5], ArrowLeft: [-0.3, 0.7], ArrowRight: [0.3, 1.3] };

/**
 * The visible ranges of each chart that is zoomed.
 * @type {Map<string, { x?: Range, y?: Range }>}
 */
export const zooms = new Map();

/**
 * Returns the range of an axis to show.
 * @param {string} id @param {Range} extent @param {"x" | "y"} axisName
 */
export function visible(id, extent, axisName = "x") {
  const zoom = zooms.get(id)?.[axisName];
  return zoom && zoom[0] < extent[1] && zoom[1] > extent[0] ? zoom : extent;
}

/** @param {string} id @param {MouseEvent} event @returns {[number, number]} */
export function pixelOf(id, event) {
  const { left, top } = placeOf(id).getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

/** @param {string} id @param {() => Chart} chart @param {() => void} redraw */
export function makeZoomable(id, chart, redraw) {
  const [place, box] = [placeOf(id), find(`#${id} .drag`)];

  /**
   * Shows what now lies between two shares of each axis.
   * @param {{ x?: Range, y?: Range }} shares
   */
  function zoomTo(shares) {
    const { extent, deepest, isLogarithmic } = chart();
    const [to, from] = isLogarithmic ? [Math.log, Math.exp] : [Number, Number];
    const zoom = { ...zooms.get(id) };
    for (const name of AXES) {
      const [whole, wanted] = [extent[name], shares[name]];
      if (!whole || !wanted) continue;
      const [[low, high], [least, most]] = [visible(id, whole, name).map(to), whole.map(to)];
      const [first, last] = wanted.map((share) => low + share * (high - low));
      const width = Math.min(most - least, Math.max(last - first, (most - least) / deepest));
      const start = Math.max(least, Math.min(most - width, (first + last - width) / 2));
      zoom[name] = width < most - least ? [from(start), from(start + width)] : undefined;
    }
    if (zoom.x || zoom.y) zooms.set(id, zoom);
    else zooms.delete(id);
    redraw();
  }

  /** @param {string} key */
  function press(key) {
    if (key === "0") zoomTo({ x: [-1e12, 1e12], y: [-1e12, 1e12] });
    else if (key === "ArrowUp" || key === "ArrowDown")
      zoomTo({ y: KEYS[key === "ArrowUp" ? "ArrowRight" : "ArrowLeft"] });
    else zoomTo(key.startsWith("Arrow") ? { x: KEYS[key] } : { x: KEYS[key], y: KEYS[key] });
  }

  /** @param {[number, number]} pixel */
  function sharesOf([x, y]) {
    const { left, right, top, height } = chart().plot;
    return { x: (x - left) / (place.clientWidth - left - right), y: 1 - (y - top) / height };
  }

  // The wheel by itself scrolls the page. A pinch on a touchpad comes as the wheel with Ctrl.
  /** @param {WheelEvent} event */
  function onWheel(event) {
    event.stopPropagation(); // ECharts would keep the page from scrolling
    const sideways = event.shiftKey
      ? event.deltaX || event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey) {
      const [at, factor] = [sharesOf(pixelOf(id, event)), event.deltaY > 0 ? 1.3 : 1 / 1.3];
      /** @param {number} share @returns {Range} */
      const around = (share) => [share * (1 - factor), share + (1 - share) * factor];
      zoomTo({ x: around(at.x), y: around(at.y) });
    } else if (sideways && zooms.has(id)) {
      zoomTo({ x: [Math.sign(sideways) / 10, 1 + Math.sign(sideways) / 10] });
    } else {
      return;
    }
    event.preventDefault();
  }
  place.addEventListener("wheel", onWheel, { passive: false, capture: true });

  /** @type {[number, number] | null} */
  let start = null;
  place.addEventListener("pointerdown", (event) => {
    start = event.button || event.pointerType === "touch" ? null : pixelOf(id, event);
  });
  addEventListener("pointermove", (event) => {
    if (!start) return;
    const [x, y] = pixelOf(id, event);
    const [top, height] = chart().extent.y ? [Math.min(y, start[1]), Math.abs(y - start[1])] : [0, place.clientHeight];
    box.hidden = Math.abs(x - start[0]) < LEAST_DRAG;
    box.style.cssText = `left: ${Math.min(x, start[0])}px; width: ${Math.abs(x - start[0])}px; top: ${top}px; height: ${height}px`;
  });
  addEventListener("pointerup", (event) => {
    if (start && !box.hidden) {
      const [one, other] = [start, pixelOf(id, event)].map(sharesOf);
      /** @param {"x" | "y"} name @returns {Range} */
      const between = (name) => [Math.min(one[name], other[name]), Math.max(one[name], other[name])];
      zoomTo({ x: between("x"), y: Math.abs(one.y - other.y) > 0.03 ? between("y") : undefined });
    }
    [start, box.hidden] = [null, true];
  });
  place.addEventListener("dblclick", () => press("0"));
  place.addEventListener("keydown", (event) => {
    const isKnown = event.key in KEYS || event.key === "0" || (chart().extent.y && event.key.startsWith("Arrow"));
    if (!isKnown || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    press(event.key);
  });
  for (const button of findAll(`#${id} [data-key]`)) button.onclick = () => press(button.dataset.key ?? "0");
}
