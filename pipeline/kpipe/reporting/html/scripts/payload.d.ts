// Written by docs/generate.py from payload.py.

/** Joules with their 90% interval. */
export interface Energy {
  energy_j: number | null;
  energy_low_j: number | null;
  energy_high_j: number | null;
  method: string | null;
}

/** What asked for some work or memory. A selection is matched against this. */
export interface Origin {
  module: number | null;
  operator: string | null;
  location: string | null;
  model_location: string | null;
}

/** A kernel that the page mentions anywhere. */
export interface KernelName {
  kernel_id: number;
  label: string;
  category: string | null;
  name: string;
}

/** A row of the table of kernels. */
export interface Kernel {
  energy_j: number | null;
  energy_low_j: number | null;
  energy_high_j: number | null;
  method: string | null;
  kernel_id: number;
  launches: number;
  ns: number | null;
  share: number | null;
  efficiency: number | null;
  bound: string | null;
  operators: Array<string> | null;
}

/** The modules of one class that have parents of one class. Only the main class of steps has their passes. */
export interface Module {
  energy_j: number | null;
  energy_low_j: number | null;
  energy_high_j: number | null;
  method: string | null;
  text: string;
  parent: number | null;
  count: number;
  paths: Array<string>;
  time_ns: number;
  forward_ns: number | null;
  backward_ns: number | null;
  time_share: number | null;
}

/** The lowest box of a stack in the flame graph. One with no kernel holds those that did not fit. */
export interface Leaf {
  module: number | null;
  operator: string | null;
  location: string | null;
  model_location: string | null;
  phase: string | null;
  kernel_id: number | null;
  ns: number;
  energy_j: number;
}

/** A point of the roofline. */
export interface Point {
  work_id: number;
  kernel_id: number | null;
  range_name: string | null;
  pipe: string | null;
  intensity: number | null;
  flops_per_s: number | null;
  bytes_per_s: number | null;
  duration_ns: number;
  efficiency: number | null;
  bound: string | null;
  note: string | null;
  work_source: string | null;
  peak_flops_per_s: number | null;
  peak_bytes_per_s: number | null;
  ns: number;
}

/** The part of a point's time that has one origin and phase. */
export interface PointPart {
  module: number | null;
  operator: string | null;
  location: string | null;
  model_location: string | null;
  work_id: number;
  phase: string | null;
  ns: number;
}

/** A phase by which the roofline can be filtered, with its kernel time. */
export interface PhaseTime {
  path: string;
  ns: number;
}

/** A row of the table of operators. */
export interface Operator {
  name: string;
  shapes: string | null;
  efficiency: number | null;
  ns: number;
  energy_j: number | null;
}

/** A row of the table of phases. */
export interface Phase {
  text: string;
  level: number;
  path: string;
  instances: number | null;
  step_ns: number | null;
  step_busy_ns: number | null;
  step_energy_j: number | null;
  busy_ns: number | null;
  energy_j: number | null;
  peak_utilisation: number | null;
}

/** The gaps before the work of one phase. */
export interface Idle {
  path: string;
  gaps: number;
  total_ns: number;
  sync_ns: number | null;
  host_ns: number | null;
  queued_ns: number | null;
  unknown_ns: number | null;
}

/** A row of `host_time`. `thread` names one that does not feed the GPU. */
export interface HostPlace {
  thread: string | null;
  callers: Array<string>;
  function: string | null;
  location: string | null;
  model_location: string | null;
  operator: string | null;
  cause: string | null;
  ns: number;
  exposed_ns: number;
}

/** A box of the timeline. `text`, `operator`, `location`, `model_location` and `cause` are positions in `texts`. */
export interface Event {
  start: number;
  ns: number;
  text: number | null;
  events: number;
  kernel_id: number | null;
  module: number | null;
  operator: number | null;
  location: number | null;
  model_location: number | null;
  cause: number | null;
}

/** A row of the timeline. */
export interface Lane {
  kind: "ranges" | "calls" | "stream" | "idle" | "path" | "power";
  title: string;
  events: Array<Event>;
}

/** One step, or a whole run that has none. */
export interface Timeline {
  which: "typical" | "slowest" | "run";
  start_ns: number;
  ns: number;
  energy_j: number | null;
  lead_ns: number;
  is_simulated: boolean;
  lanes: Array<Lane>;
  texts: Array<string>;
  notes: Array<string>;
}

/** The longest of some successive steps. */
export interface StepBar {
  start_ns: number;
  ns: number;
  kind: string;
  class_key: number | null;
  class_name: string | null;
  energy_j: number | null;
  steps: number;
}

/** All steps and the power. */
export interface Overview {
  extent: [number, number];
  steps: Array<StepBar>;
  power: Array<[number, number]>;
  clock_events: Array<[number, number]>;
  limit_w: number | null;
}

/** A row of `memory`. */
export interface MemoryLevel {
  time_ns: number;
  allocated_bytes: number | null;
  reserved_bytes: number | null;
  parameters_bytes: number | null;
  gradients_bytes: number | null;
  optimizer_bytes: number | null;
  other_bytes: number | null;
  activations_bytes: number | null;
  temporary_bytes: number | null;
}

/** A part of the peak. */
export interface MemoryOwner {
  module: number | null;
  operator: string | null;
  location: string | null;
  model_location: string | null;
  kind: string;
  bytes: number;
}

/** The level over the recorded steps, and the owners of its peak. */
export interface Memory {
  levels: Array<MemoryLevel>;
  owners: Array<MemoryOwner>;
  caption: string;
}

/** Where the kernel time and its energy go. */
export interface Breakdown {
  kernels: Array<Kernel>;
  leaves: Array<Leaf>;
  points: Array<Point>;
  point_parts: Array<PointPart>;
  phase_times: Array<PhaseTime>;
  operators: Array<Operator>;
}

/** One class of steps of one rank on one GPU. */
export interface View {
  kernels: Array<Kernel>;
  leaves: Array<Leaf>;
  points: Array<Point>;
  point_parts: Array<PointPart>;
  phase_times: Array<PhaseTime>;
  operators: Array<Operator>;
  key: string;
  member: string;
  class_key: number;
  per: string;
  has_steps: boolean;
  modules: Array<Module>;
  module_of_change: Record<string, number>;
  host: Array<HostPlace>;
  memory: Memory | null;
  overview: Overview | null;
  timelines: Array<Timeline>;
  idle: Array<Idle>;
  phases: Array<Phase>;
}

/** A change of the plan, another fix, or a trial. */
export interface Change {
  key: string;
  code: string;
  title: string;
  outcome: string;
  remedy: string;
  place: string | null;
  location: string | null;
  kernel_id: number | null;
}

/** A row of the table of ranks. */
export interface Rank {
  rank: number;
  gpu: number;
  host: string | null;
  note: string | null;
  step_ns: number | null;
  step_busy_ns: number | null;
  compute_ns: number | null;
  hidden_ns: number | null;
  exposed_ns: number | null;
  wait_ns: number | null;
  wait_energy_j: number | null;
}

/** A case of `kpipe bench`. */
export interface Benchmark {
  operator: string;
  shape: string;
  dtype: string;
  power_limit_w: number | null;
  status: string;
  latency_ns: number | null;
  efficiency: number | null;
  bound: string | null;
  power_w: number | null;
  energy_j: number | null;
}

/** One run. */
export interface RunData {
  views: Array<View>;
  changes: Array<Change>;
  names: Array<KernelName>;
  ranks: Array<Rank>;
  benchmarks: Array<Benchmark>;
}

/** A phase, category or kernel that differs between two runs. */
export interface Difference {
  text: string;
  kernel: KernelName | null;
  a_ns: number;
  b_ns: number;
  change_ns: number;
  energy_change_j: number | null;
  cause: string | null;
}

/** One run, or two with what differs, by the name of its table. */
export interface Page {
  runs: Array<RunData>;
  differences: Record<string, Array<Difference>> | null;
}
