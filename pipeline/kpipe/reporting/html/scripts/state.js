// What the reader has chosen. The choices live in the URL, so that a link brings them back.
import { views } from "kpipe/data.js";

const DEFAULTS = {
  view: views[0].key,
  select: "",
  step: "typical",
  measure: "ns",
  host: "exposed_ns",
  phase: "",
  category: "",
  alone: "",
};
/** @typedef {typeof DEFAULTS} State */
const NAMES = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));

export const state = { ...DEFAULTS };
export const view = () => views.find((each) => each.key === state.view) ?? views[0];
export const shownTimeline = () => view().timelines.find((each) => each.which === state.step) ?? view().timelines.at(0);

export function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of NAMES) state[name] = given.get(name) ?? DEFAULTS[name];
}

/**
 * Makes choices, and tells the page with the event "choice".
 * @param {Partial<State>} choices
 */
export function choose(choices) {
  Object.assign(state, choices);
  const chosen = NAMES.filter((name) => name === "view" || state[name] !== DEFAULTS[name]);
  history.pushState(null, "", `#${new URLSearchParams(chosen.map((name) => [name, state[name]]))}`);
  dispatchEvent(new Event("choice"));
}
