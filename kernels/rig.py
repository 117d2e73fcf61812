"""Makes an operator ready to be timed: inputs that rotate past the L2, and graph replay for short kernels."""

import gc
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kpipe.device import driver
from kpipe.errors import KpipeError

_DTYPES = {
    "fp64": "float64", "fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16",
    "fp8": "float8_e4m3fn", "int8": "int8",
}  # fmt: skip
_MOST_COPIES = 1024
_SHORT_S = 200e-6  # below this, Python's time to launch would show
_GRAPH_S = 2e-3


@dataclass
class Batch:
    run: Callable[[], object]
    calls: int  # of the operator, in one run
    flops: float | None
    bytes: float | None
    graphed: bool


class Rig:
    """One card. Under torchrun each rank has its own, and all go through the same cases in step."""

    def __init__(self, uuid: str | None) -> None:
        if not torch.cuda.is_available():
            raise KpipeError("PyTorch sees no GPU: it is a CPU build, or there is no driver. Run `kpipe doctor`.")
        visible = [driver.Device(ordinal).uuid for ordinal in range(driver.device_count())]
        if uuid and uuid not in visible:
            raise KpipeError(f"CUDA does not see {uuid}: check CUDA_VISIBLE_DEVICES")
        ordinal = visible.index(uuid) if uuid else int(os.environ.get("LOCAL_RANK", 0)) % len(visible)
        torch.cuda.set_device(ordinal)
        self.card = driver.Device(ordinal).specifications()
        self._ranked = "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ
        if self._ranked:
            torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", ordinal))

    def close(self) -> None:
        if self._ranked:
            torch.distributed.destroy_process_group()

    def agreed(self, value: Any) -> Any:
        """The first rank's value. Collectives hang unless every rank calls them equally often."""
        values = [value]
        if self._ranked:
            torch.distributed.broadcast_object_list(values)
        return values[0]

    def repeat(self, run: Callable[[], object], seconds: float) -> tuple[int, float]:
        """Run for about this long. Returns the runs and the seconds that they took."""
        began, runs, more = time.perf_counter(), 0, 1
        while more:
            for _ in range(more):
                run()
            torch.cuda.synchronize()
            runs, elapsed = runs + more, time.perf_counter() - began
            more = self.agreed(0 if elapsed >= seconds else math.ceil(min(0.25, seconds - elapsed) * runs / elapsed))
        return runs, elapsed

    def prepare(self, operator: Callable[..., Any], dtype: str, shape: dict[str, Any]) -> Batch:
        gc.collect()
        torch.cuda.empty_cache()
        torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
        element = getattr(torch, _DTYPES[dtype])
        run, flops, moved = operator(element, **shape)
        # Outputs are not kept, so as little as half of the bytes may be inputs.
        copies = min(_MOST_COPIES, math.ceil(4 * self.card["l2_bytes"] / moved)) if moved else 1
        runs = [run, *(operator(element, **shape)[0] for _ in range(copies - 1))]

        def in_turn() -> None:
            for each in runs:
                each()

        self.repeat(in_turn, 0)
        turns, seconds = self.repeat(in_turn, 0.01)
        if self.agreed(seconds / turns / copies > _SHORT_S):
            return Batch(in_turn, copies, flops, moved, graphed=False)
        turns = self.agreed(math.ceil(_GRAPH_S * turns / seconds))
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph):
                for _ in range(turns):
                    in_turn()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # an operator that waits for the card cannot be captured
            return Batch(in_turn, copies, flops, moved, graphed=False)
        # The graph holds only addresses, so the function keeps the inputs alive.
        return Batch(lambda inputs=runs: graph.replay(), copies * turns, flops, moved, graphed=True)  # type: ignore[misc]
