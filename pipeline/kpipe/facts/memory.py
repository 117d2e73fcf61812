"""What the hook of a capture logs of a process's GPU memory. Sizes are in bytes."""

from dataclasses import dataclass, field


@dataclass
class Holder:
    """A variable of the user's that holds tensors."""

    name: str
    tensors: int
    bytes: int
    location: str | None = None  # of a line that adds to it


@dataclass
class OutOfMemory:
    """The error of which the process has died."""

    requested_bytes: int | None = None
    allocated_bytes: int | None = None
    location: str | None = None
    model_location: str | None = None
    lasting: dict[str, int] = field(default_factory=dict)  # the parameters, gradients and so on, by kind
    holders: list[Holder] = field(default_factory=list)
    is_in_optimiser: bool = False
    batch_size: int | None = None
    fixed_bytes: int | None = None  # what the step would need with no batch
    batch_bytes: int | None = None  # and what this batch would add


@dataclass
class MemoryLog:
    """The figures of the GPU on which the process has the most."""

    device: int | None = None  # as CUDA numbers it
    peak_reserved_bytes: int | None = None
    set_up_peak_bytes: int = 0  # the most that was allocated before a model was first called
    driver_bytes: int | None = None  # in use beyond what this PyTorch has reserved
    limit_bytes: int | None = None  # the most that it could reserve
    retries: int | None = None
    has_expandable_segments: bool = False
    levels: list[tuple[int, int]] = field(
        default_factory=list
    )  # some steps' numbers, with what was allocated after each
    holders: list[Holder] = field(default_factory=list)
    out_of_memory: OutOfMemory | None = None
