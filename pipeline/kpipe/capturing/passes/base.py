"""What a pass of a capture must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from kpipe.capturing.machine import Machine
from kpipe.capturing.settings import Hints, PassResult, Settings

if TYPE_CHECKING:
    from kpipe.store.run import Run

Request = dict[str, Any]  # a pass's plan, in the form in which it can travel


@dataclass
class Planning:
    """What a pass is planned from. The findings of planning go to `result`."""

    settings: Settings
    run: "Run"
    hints: Hints
    result: PassResult


class Pass(ABC):
    """One start of the workload.

    The class methods plan it where the analysis runs, and may import any of kpipe when they are called. An instance
    carries it out on the machine that has the GPU.
    """

    name: ClassVar[str]
    gives: ClassVar[str]  # for messages

    def __init__(self, machine: Machine) -> None:
        self.machine, self.settings = machine, machine.settings

    @classmethod
    def is_demanded(cls, settings: Settings) -> bool:
        """Say whether the user has asked for it. It is then checked before the workload starts."""
        return False

    @classmethod
    def is_wanted(cls, planning: Planning) -> bool:
        """Say whether it would add something to the run so far."""
        return True

    @classmethod
    def plan(cls, planning: Planning) -> Request | None:
        """Return what it is to do, or None if it turns out that there is nothing."""
        return {}

    def check(self, result: PassResult) -> bool:
        """Say whether this machine can run it."""
        return True

    @abstractmethod
    def commands(self) -> list[str]:
        """Return the lines that --dry-run shows for it."""

    @abstractmethod
    def run(self, request: Request, result: PassResult) -> None:
        """Carry out a plan."""
