"""The data that the page's scripts get. `python docs/generate.py` writes these types to scripts/payload.d.ts.

Times are in ns. They are for one step of a view's class, or for the whole run where it has no steps. A field `module`
is a position in the view's `modules`.
"""

from typing import Literal, TypedDict


class Energy(TypedDict):
    """Joules with their 90% interval."""

    energy_j: float | None
    energy_low_j: float | None
    energy_high_j: float | None
    method: str | None


class Origin(TypedDict):
    """What asked for some work or memory. A selection is matched against this."""

    module: int | None
    operator: str | None
    location: str | None
    model_location: str | None


class KernelName(TypedDict):
    """A kernel that the page mentions anywhere."""

    kernel_id: int
    label: str
    category: str | None
    name: str


class Kernel(Energy):
    """A row of the table of kernels."""

    kernel_id: int
    launches: float
    ns: float | None
    share: float | None
    efficiency: float | None
    bound: str | None
    operators: list[str] | None


class Module(Energy):
    """The modules of one class that have parents of one class. Only the main class of steps has their passes."""

    text: str
    parent: int | None
    count: int
    paths: list[str]
    time_ns: float
    forward_ns: float | None
    backward_ns: float | None
    time_share: float | None


class Leaf(Origin):
    """The lowest box of a stack in the flame graph. One with no kernel holds those that did not fit."""

    phase: str | None
    kernel_id: int | None
    ns: float
    energy_j: float


class Point(TypedDict):
    """A point of the roofline."""

    work_id: int
    kernel_id: int | None
    range_name: str | None
    pipe: str | None
    intensity: float | None
    flops_per_s: float | None
    bytes_per_s: float | None
    duration_ns: float
    efficiency: float | None
    bound: str | None
    note: str | None
    work_source: str | None
    peak_flops_per_s: float | None
    peak_bytes_per_s: float | None
    ns: float


class PointPart(Origin):
    """The part of a point's time that has one origin and phase."""

    work_id: int
    phase: str | None
    ns: float


class PhaseTime(TypedDict):
    """A phase by which the roofline can be filtered, with its kernel time."""

    path: str
    ns: float


class Operator(TypedDict):
    """A row of the table of operators."""

    name: str
    shapes: str | None
    efficiency: float | None
    ns: float
    energy_j: float | None


class Phase(TypedDict):
    """A row of the table of phases."""

    text: str
    level: int
    path: str
    instances: int | None
    step_ns: float | None
    step_busy_ns: float | None
    step_energy_j: float | None
    busy_ns: float | None
    energy_j: float | None
    peak_utilisation: float | None


class Idle(TypedDict):
    """The gaps before the work of one phase."""

    path: str
    gaps: float
    total_ns: float
    sync_ns: float | None
    host_ns: float | None
    queued_ns: float | None
    unknown_ns: float | None


class HostPlace(TypedDict):
    """A row of `host_time`. `thread` names one that does not feed the GPU."""

    thread: str | None
    callers: list[str]
    function: str | None
    location: str | None
    model_location: str | None
    operator: str | None
    cause: str | None
    ns: float
    exposed_ns: float


class Event(TypedDict):
    """A box of the timeline. `text`, `operator`, `location`, `model_location` and `cause` are positions in `texts`."""

    start: int  # from the start of the step
    ns: int
    text: int | None
    events: int  # how many are drawn as this one
    kernel_id: int | None
    module: int | None
    operator: int | None
    location: int | None
    model_location: int | None
    cause: int | None


class Lane(TypedDict):
    """A row of the timeline."""

    kind: Literal["ranges", "calls", "stream", "idle", "path", "power"]
    title: str
    events: list[Event]


class Timeline(TypedDict):
    """One step, or a whole run that has none."""

    which: Literal["typical", "slowest", "run"]
    start_ns: int
    ns: int
    energy_j: float | None
    lead_ns: int  # how much of the time before the step is shown, since the host runs ahead
    is_simulated: bool
    lanes: list[Lane]
    texts: list[str]
    notes: list[str]  # on what had to be left out


class StepBar(TypedDict):
    """The longest of some successive steps."""

    start_ns: int
    ns: int
    kind: str
    class_key: int | None
    class_name: str | None
    energy_j: float | None
    steps: int


class Overview(TypedDict):
    """All steps and the power."""

    extent: tuple[int, int]
    steps: list[StepBar]
    power: list[tuple[int, float]]
    clock_events: list[tuple[int, float]]
    limit_w: float | None


class MemoryLevel(TypedDict):
    """A row of `memory`."""

    time_ns: int
    allocated_bytes: int | None
    reserved_bytes: int | None
    parameters_bytes: int | None
    gradients_bytes: int | None
    optimizer_bytes: int | None
    other_bytes: int | None
    activations_bytes: int | None
    temporary_bytes: int | None


class MemoryOwner(Origin):
    """A part of the peak."""

    kind: str
    bytes: int


class Memory(TypedDict):
    """The level over the recorded steps, and the owners of its peak."""

    levels: list[MemoryLevel]
    owners: list[MemoryOwner]
    caption: str


class Breakdown(TypedDict):
    """Where the kernel time and its energy go."""

    kernels: list[Kernel]
    leaves: list[Leaf]
    points: list[Point]
    point_parts: list[PointPart]
    phase_times: list[PhaseTime]
    operators: list[Operator]


class View(Breakdown):
    """One class of steps of one rank on one GPU."""

    key: str
    member: str  # the same for the views of one rank and GPU
    class_key: int
    per: str  # such as "in one decode step"
    has_steps: bool
    modules: list[Module]
    module_of_change: dict[str, int]
    host: list[HostPlace]
    memory: Memory | None
    overview: Overview | None
    timelines: list[Timeline]
    idle: list[Idle]
    phases: list[Phase]


class Change(TypedDict):
    """A change of the plan, another fix, or a trial."""

    key: str
    code: str
    title: str
    outcome: str
    remedy: str
    place: str | None
    location: str | None
    kernel_id: int | None


class Rank(TypedDict):
    """A row of the table of ranks."""

    rank: int
    gpu: int
    host: str | None
    note: str | None
    step_ns: float | None
    step_busy_ns: float | None
    compute_ns: float | None
    hidden_ns: float | None
    exposed_ns: float | None
    wait_ns: float | None
    wait_energy_j: float | None


class Benchmark(TypedDict):
    """A case of `kpipe bench`."""

    operator: str
    shape: str
    dtype: str
    power_limit_w: float | None
    status: str
    latency_ns: float | None
    efficiency: float | None
    bound: str | None
    power_w: float | None
    energy_j: float | None


class RunData(TypedDict):
    """One run."""

    views: list[View]
    changes: list[Change]
    names: list[KernelName]
    ranks: list[Rank]
    benchmarks: list[Benchmark]


class Difference(TypedDict):
    """A phase, category or kernel that differs between two runs."""

    text: str
    kernel: KernelName | None
    a_ns: float
    b_ns: float
    change_ns: float
    energy_change_j: float | None
    cause: str | None


class Page(TypedDict):
    """One run, or two with what differs, by the name of its table."""

    runs: list[RunData]
    differences: dict[str, list[Difference]] | None
