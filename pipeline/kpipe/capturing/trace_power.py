"""Looks after the GPUs' power during the trace: the limit that was asked for, and the logger."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kpipe.capturing import multi_rank
from kpipe.capturing.machine import Machine
from kpipe.capturing.settings import PassResult
from kpipe.core.errors import KpipeError
from kpipe.diagnosis import probes
from kpipe.gpu import limits, nvml, sampler_process
from kpipe.gpu.sampler_process import Sampler
from kpipe.gpu.selection import choose_gpus


class Power:
    """The power side of one trace."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._settings = machine, machine.settings
        self._gpus: list[nvml.Gpu] | None = None
        self.is_sampling = False

    def _chosen_gpus(self) -> list[nvml.Gpu]:
        if self._gpus is None:
            self._gpus = []
            chosen = self._machine.gpus or choose_gpus([])
            self._gpus = [gpu for gpu in self._machine.stack.enter_context(nvml.gpus()) if gpu.uuid in chosen]
        return self._gpus

    def _check_sensors(self, result: PassResult) -> None:
        machine = self._machine
        verdict = probes.power(machine.where, machine.gpus or None)
        if not verdict.available:
            machine.do_without("power", verdict, result)
            return
        # One rank samples for its whole node, whichever GPUs the launcher showed it.
        machine.sampled = machine.gpus or ([] if machine.rank else choose_gpus([]))
        result.options["power_shares_clock"] = True
        result.tools["driver"] = nvml.driver_version()

    def _set_limit(self, watts: float, result: PassResult) -> None:
        if not (gpus := self._chosen_gpus()):
            raise KpipeError("--power-limits: CUDA sees no GPU. Run `kpipe doctor`.")
        change_limit = self._machine.stack.enter_context(limits.sweeping(gpus, self._settings.power_limits))
        change_limit(watts)
        if other_limits := {gpu.power_limit_w() or watts for gpu in gpus} - {watts}:
            result.report("limit_not_applied", requested_w=watts, enforced_w=min(other_limits))

    def check(self, result: PassResult) -> None:
        """Try the sensors, and set the limit until the capture ends."""
        if self._settings.with_power:
            self._check_sensors(result)
        if self._settings.power_limit_w:
            self._set_limit(self._settings.power_limit_w, result)

    def commands(self) -> list[str]:
        """Return the logger's command, if power is wanted."""
        uuids = []
        with suppress(KpipeError):
            uuids = choose_gpus(self._settings.gpus)
        command = sampler_process.command(self._machine.raw / "power.csv", uuids)
        return [shlex.join(command)] if self._settings.with_power else []

    def is_busy(self) -> bool:
        """Say whether the workload has begun to use CUDA, and one of its GPUs is working."""
        with suppress(KpipeError):
            return self._machine.census.uses_gpu and any(gpu.is_working() for gpu in self._chosen_gpus())
        return False

    def _start_sampler(self, result: PassResult) -> Sampler | None:
        machine = self._machine
        if machine.sampled is None:
            return None
        log = multi_rank.claim_sampling(machine.raw) if machine.rank else machine.raw / "power.csv"
        try:
            return Sampler(log, machine.sampled) if log else None
        except KpipeError as error:
            machine.do_without(
                "power", probes.explained(str(error), "The sampler did not start", machine.where), result
            )
        return None

    @contextmanager
    def sampling(self, result: PassResult) -> Iterator[None]:
        """Log the power during the block. A rank that logs for its node waits for the others' traces too."""
        machine, sampler = self._machine, self._start_sampler(result)
        self.is_sampling = bool(sampler)
        try:
            yield
            if machine.rank:
                multi_rank.finish_on_node(machine.raw, machine.rank, wait=bool(sampler), stop=machine.stop)
        finally:
            if sampler and (failure := sampler.stop()):
                result.report("sampler_failed", error=failure)
