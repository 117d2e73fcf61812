"""What a program is to do, step by step. A capture makes the plan, and actions.py carries it out."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

SAMPLING_FLAG = "sampling"  # a file beside this package. Stacks are sampled only while it is there


@dataclass(frozen=True)
class Action:
    """Something that begins between two steps, and may last for several."""


@dataclass(frozen=True)
class Skip(Action):
    """Let some steps pass."""

    steps: int


@dataclass(frozen=True)
class Name(Action):
    """Record the operators, modules and lines of a step or a few, which slows those steps."""

    with_kernels: bool = False  # for a run that nothing else traces


@dataclass(frozen=True)
class Collect(Action):
    """Let the trace gather steady steps: for `least_s` if they are short, and for `most_s` if not."""

    least_s: float
    most_s: float


@dataclass(frozen=True)
class Follow(Action):
    """Go on watching to the program's end, where that costs nothing, so that each later kind of step gets its turn."""


@dataclass(frozen=True)
class SaveTrace(Action):
    """Stop the profiler that stands in for nsys."""


@dataclass(frozen=True)
class Time(Action):
    """Time steps with no profiler: `most_steps` of them, or fewer if those take longer than `seconds`."""

    most_steps: int
    seconds: float


@dataclass(frozen=True)
class Replay(Action):
    """Collect the calls of a step, and run each alone for its power."""

    seconds: float


@dataclass(frozen=True)
class Tune(Action):
    """Take hold of the program's models once its steps have this sign, and make changes to them.

    Each change is the name of a class, and its settings as JSON. With `takes_orders` the program then does what files
    in the plan's folder say, and otherwise it runs on with those changes.
    """

    sign: str
    changes: list[list[str]]
    takes_orders: bool


@dataclass(frozen=True)
class End(Action):
    """End the program at once, when this many of its processes have got here."""

    processes: int


@dataclass(frozen=True)
class Plan:
    """The actions in their order. They start again if a better sign of the program's steps turns up."""

    folder: str  # for what is recorded
    label: str  # tells this start of the program from others, in the names of the files
    actions: list[Action]
    traces_gpu: bool = False  # whether PyTorch's profiler stands in for nsys, from the first use of the GPU
    samples: bool = False  # whether stacks are sampled, which works in any Python program

    def to_json(self) -> str:
        """Return the form in which the plan reaches the program."""
        return json.dumps(vars(self) | {"actions": [[type(each).__name__, asdict(each)] for each in self.actions]})

    @classmethod
    def from_json(cls, text: str) -> Plan:
        """Read what `to_json` wrote."""
        fields, kinds = json.loads(text), {kind.__name__: kind for kind in Action.__subclasses__()}
        fields["actions"] = [kinds[name](**values) for name, values in fields["actions"]]
        return cls(**fields)
