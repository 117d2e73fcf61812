// The sections that are tables: the tabs with their search, energy, idle time, and what differs between two runs.
import { colourOfKernel, GAP_KINDS, GAPS, showLegend } from "kpipe/colours.js";
import { kernelNames } from "kpipe/data.js";
import { element, find, findAll, findInput, largest, sum } from "kpipe/helpers.js";
import { kernelChoice, moduleChoice, operatorChoice } from "kpipe/selection.js";
import { view } from "kpipe/state.js";
import { bar, ENERGY, figure, indented, KERNEL, METHOD, OF_PEAK, table, text, TIME } from "kpipe/table.js";
import { counted, duration, joules, percent, signed, watts } from "kpipe/units.js";
/** @import { Column } from "kpipe/table.js" */
/** @import { Difference, Idle } from "./payload.d.ts" */

const MOST_ENERGY_BARS = 15;
let openTab = "";

/**
 * @template {object} Row @param {string} title @param {string} covers @param {Row[]} rows
 * @param {Column<NoInfer<Row>>[]} columns
 */
function tab(title, covers, rows, columns) {
  /** @param {string} wanted */
  function draw(wanted) {
    const holds = (/** @type {unknown} */ value) => typeof value === "string" && value.toLowerCase().includes(wanted);
    const found = rows.filter((row) => !wanted || Object.values(row).flat().some(holds));
    find("#table").replaceChildren(table(title, found, columns));
    find("#shown").textContent = counted(found.length, "row") + (covers && `, ${covers}`);
  }
  return { title, draw, isEmpty: !rows.length };
}

function tabs() {
  const { kernels, modules, operators, phases, run, per, has_steps: hasSteps } = view();
  const hasBothPasses = modules.some((row) => row.forward_ns) && modules.some((row) => row.backward_ns);
  return [
    tab(
      "Kernels",
      per,
      kernels.map((row) => ({ ...kernelNames.get(row.kernel_id), ...row })),
      [
        KERNEL,
        text("Category", (row) => row.category),
        figure("Launches", (row) => row.launches),
        TIME,
        figure("Share", (row) => row.share, percent),
        OF_PEAK,
        text("Bound", (row) => row.bound),
        ENERGY,
        METHOD,
      ],
    ),
    tab("Modules", per, modules, [
      text(
        "Module",
        (row) => row.key,
        (key, row) => indented(key.split("/").length - 1, moduleChoice(row)),
      ),
      figure("Time", (row) => row.time_ns, duration),
      figure("Forward", (row) => (hasBothPasses ? row.forward_ns : null), duration),
      figure("Backward", (row) => (hasBothPasses ? row.backward_ns : null), duration),
      figure("Share", (row) => row.time_share, percent),
      ENERGY,
      METHOD,
    ]),
    tab("Operators", per, operators, [
      text("Operator", (row) => row.name, operatorChoice),
      text("Shapes", (row) => row.shapes),
      TIME,
      OF_PEAK,
      ENERGY,
    ]),
    tab("Phases", per, phases, [
      text(
        "Phase",
        (row) => row.path,
        (_, row) => indented(row.level, row.text),
      ),
      hasSteps ? figure("As traced", (row) => row.step_ns, duration) : figure("Times", (row) => row.instances),
      figure("Busy", (row) => (hasSteps ? row.step_busy_ns : row.busy_ns), duration),
      figure("Energy", (row) => (hasSteps ? row.step_energy_j : row.energy_j), joules),
      figure("Of peak", (row) => row.peak_utilisation, percent),
    ]),
    tab("Ranks", "", run.ranks, [
      figure("Rank", (row) => row.rank, String),
      figure("GPU", (row) => row.gpu, String),
      text("Host", (row) => row.host),
      text("Note", (row) => row.note),
      figure("One step", (row) => row.step_ns, duration),
      figure("Busy in it", (row) => row.step_busy_ns, duration),
      figure("Compute in all", (row) => row.compute_ns, duration),
      figure("Hidden communication", (row) => row.hidden_ns, duration),
      figure("Exposed", (row) => row.exposed_ns, duration),
      figure("Waiting", (row) => row.wait_ns, duration),
      figure("Energy waiting", (row) => row.wait_energy_j, joules),
    ]),
    tab("Benchmarks", "", run.benchmarks, [
      text("Operator", (row) => row.operator),
      text("Shape", (row) => row.shape),
      text("Type", (row) => row.dtype),
      figure("Limit", (row) => row.power_limit_w, watts),
      text("Status", (row) => row.status),
      figure("Time", (row) => row.latency_ns, duration),
      OF_PEAK,
      text("Bound", (row) => row.bound),
      figure("Power", (row) => row.power_w, watts),
      ENERGY,
    ]),
  ].filter((each) => !each.isEmpty);
}

export function drawOpenTab() {
  const all = tabs();
  const open = all.find((each) => each.title === openTab) ?? all.at(0);
  open?.draw(findInput("#search").value.toLowerCase());
  for (const button of findAll("#tabs button")) button.ariaPressed = String(button.textContent === open?.title);
}

/** @template Row @param {string} id @param {string} lead @param {Row[]} rows @param {Column<NoInfer<Row>>[]} columns */
function showIn(id, lead, rows, columns) {
  find(`#${id}`).hidden = !rows.length;
  find(`#${id} .per`).textContent = lead;
  find(`#${id} .scroll`).replaceChildren(table(find(`#${id} h2`).textContent, rows, columns));
}

function drawEnergy() {
  const all = view()
    .kernels.filter((row) => row.energy_j)
    .sort((a, b) => Number(b.energy_j) - Number(a.energy_j));
  const rows = all.slice(0, MOST_ENERGY_BARS);
  const most = largest(rows.map((row) => row.energy_high_j ?? row.energy_j));
  const others =
    all.length > rows.length
      ? ` They are the first ${rows.length} kernels, and the table of kernels has the others.`
      : "";
  showIn("energy", `These figures are as traced, ${view().per}.${others}`, rows, [
    KERNEL,
    ENERGY,
    figure(
      "Chart",
      (row) => row.energy_j,
      (value, row) =>
        bar(
          [[value / most, colourOfKernel(row.kernel_id)]],
          row.energy_high_j ? [Number(row.energy_low_j) / most, row.energy_high_j / most] : null,
        ),
    ),
    METHOD,
  ]);
}

function drawIdle() {
  const rows = view().idle;
  const kinds = GAP_KINDS.filter((kind) => rows.some((row) => row[`${kind}_ns`]));
  const most = largest(rows.map((row) => row.total_ns));
  /** @type {Column<Idle>[]} */
  const ofKinds = kinds.map((kind) => figure(GAPS[kind].heading, (row) => row[`${kind}_ns`] || null, duration));
  showIn(
    "idle",
    `As traced, the gaps between activities take ${duration(sum(rows.map((row) => row.total_ns)))} ${view().per}.`,
    rows,
    [
      text("Before the work of", (row) => row.path),
      figure("Idle", (row) => row.total_ns, duration),
      figure(
        "Chart",
        (row) => row.total_ns,
        (_, row) => bar(kinds.map((kind) => [(row[`${kind}_ns`] ?? 0) / most, GAPS[kind].colour])),
      ),
      ...ofKinds,
      figure("Gaps", (row) => row.gaps),
    ],
  );
  showLegend(
    "idle",
    kinds.map((kind) => [GAPS[kind].text, GAPS[kind].colour]),
  );
}

export function drawTables() {
  const buttons = tabs().map(({ title }) => {
    function onclick() {
      openTab = title;
      drawOpenTab();
    }
    return element("button", { type: "button", onclick }, title);
  });
  find("#tables").hidden = !buttons.length;
  find("#tabs").replaceChildren(...buttons);
  drawOpenTab();
  drawEnergy();
  drawIdle();
}

/** @param {Record<string, Difference[]>} differences */
export function drawDifferences(differences) {
  for (const [name, rows] of Object.entries(differences).filter(([, each]) => each.length)) {
    const most = 2 * largest(rows.map((row) => Math.abs(row.change_ns))) || 1;
    const drawn = table(name, rows, [
      text(
        "Name",
        (row) => row.text,
        (label, row) => (row.kernel ? kernelChoice(row.kernel.kernel_id) : label),
      ),
      figure("A", (row) => row.a_ns, duration),
      figure("B", (row) => row.b_ns, duration),
      figure("Change", (row) => row.change_ns, signed(duration)),
      figure(
        "Chart",
        (row) => row.change_ns,
        (ns) =>
          bar([
            [0.5 + Math.min(0, ns / most), "none"],
            [Math.abs(ns / most), ns > 0 ? "var(--error)" : "var(--accent)"],
          ]),
      ),
      figure("Energy", (row) => row.energy_change_j, signed(joules)),
      text("Mostly", (row) => row.cause),
    ]);
    find("#changes").append(
      element("h2", {}, `The ${name} that changed`),
      element("div", { className: "scroll limited" }, drawn),
    );
  }
}
