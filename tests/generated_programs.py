"""Seeded programs whose steps are known, and a judge of the steps that kpipe finds in them."""

import random
from dataclasses import dataclass

from support import row, rows
from traces import MS, US, S, Trace

LAYER = ["layer_norm", "gemm_qkv", "flash_fwd", "gemm_out", "layer_norm", "gemm_up", "gelu", "gemm_down"]
BACKWARD = ["gemm_dgrad", "gemm_wgrad", "gelu_backward", "gemm_dgrad", "layer_norm_backward", "flash_bwd", "gemm_wgrad"]


class Program(Trace):
    """Each activity starts as the one before ends, and takes 100 µs unless told otherwise."""

    now, launches = S, 0

    def run(self, *kernels, duration=100 * US, grid=1000):
        for name in kernels:
            self.now = self.kernel(name, self.now, duration, grid)
        self.launches += len(kernels)

    def upload(self, duration=10 * US):
        self.now = self.copy(self.now, duration, 1000)

    def read_result(self):
        self.call("cudaStreamSynchronize", self.now - US, self.now)

    def download(self):
        self.now = self.copy(self.now, 5 * US, 4, to_host=True)
        self.read_result()


@dataclass
class TrueStep:
    start_ns: int
    end_ns: int
    launches: int
    is_main: bool


class Generated(Program):
    def __init__(self, seed):
        super().__init__()
        self._random = chance = random.Random(seed)
        self.steps: list[TrueStep] = []
        self.kind = chance.choice(["train", "train", "train", "infer", "generate", "one pass"])
        self.layers, self.micro_batches = chance.choice([2, 3, 6, 12, 24]), chance.choice([1, 1, 2, 4])
        self.varies = chance.choice([None, None, "shapes", "length"])
        self.uploads, self.reads, self.evaluates, self.stalls = (chance.random() < p for p in (0.75, 0.6, 0.4, 0.4))
        self.mark = chance.choice([None, None, None, "step", "iteration {}"]) if self.kind != "one pass" else None
        for _ in range(chance.choice([0, 5, 40])):
            self.upload(2 * MS)
            self.read_result()
        self.run(*["normal_elementwise"] * chance.choice([0, 3, 30]), duration=20 * US)
        for number in range(1 if self.kind == "one pass" else chance.choice([6, 20, 45])):
            self._step(number)

    def __str__(self):
        return str({name: value for name, value in vars(self).items() if isinstance(value, str | int | None)})

    def _forward(self, scale=1.0, variant="", uploads=None):
        if self.uploads if uploads is None else uploads:
            self.upload()
        layers = self._random.randint(self.layers, 3 * self.layers) if self.varies == "length" else self.layers
        layer = [f"{name}{variant}" if "gemm" in name else name for name in LAYER]
        self.run("embedding", *layer * layers, "gemm_head", duration=round(100 * US * scale))
        return layers

    def _shape(self):
        return (self._random.uniform(0.5, 2), f"_{self._random.randint(1, 3)}") if self.varies == "shapes" else (1, "")

    def _record(self, work, is_main, name=None):
        began, before = self.now, self.launches
        work()
        if name:
            self.range(name, began, self.now)
        self.steps.append(TrueStep(began, self.now, self.launches - before, is_main))

    def _train(self):
        for _ in range(self.micro_batches):
            layers = self._forward(*(shape := self._shape()))
            self.run(
                "nll_loss",
                "nll_loss_backward",
                *BACKWARD * layers,
                "embedding_backward",
                duration=round(100 * US * shape[0]),
            )
        self.run("multi_tensor_apply<LpNorm>", "clamp_elementwise", *["multi_tensor_apply<Adam>"] * 3)
        if self.reads:
            self.download()

    def _infer(self, *shape, uploads=None):
        self._forward(*(shape or self._shape()), uploads=uploads)
        self.run("argmax")
        if self.reads or self.kind == "generate":
            self.download()

    def _step(self, number):
        name = self.mark and self.mark.format(number)
        self.now += 300 * MS * (self.stalls and number % 7 == 3)
        if self.kind == "generate":
            self.varies = None
            if number % 10 == 0:
                self._record(lambda: self._infer(8, "_wide", uploads=True), False, name)
            self._record(lambda: self._infer(1 + number / 100, "", uploads=False), True, name)
        else:
            self._record(self._train if self.kind == "train" else self._infer, True, name)
        for _ in range(5 * (self.kind == "train" and self.evaluates and number % 8 == 4)):
            self._record(self._infer, False)


def verdict(program, run):
    """Return "right", "none", or what is wrong with the steps of a run."""
    whole = row(run, "FROM summary")
    found = rows(
        run,
        "SELECT *, (SELECT count(*) FROM launches l WHERE l.step_id = s.step_id) AS n FROM steps s ORDER BY step_id",
    )
    if not found:
        return "none"
    outside_ns = found[0]["start_ns"] - whole["start_ns"] + whole["end_ns"] - found[-1]["end_ns"]
    if sum(step["duration_ns"] for step in found) + outside_ns != whole["span_ns"]:
        return "the steps do not add up to the run"
    true = [step for step in program.steps if step.is_main]
    for step in (step for step in found if step["steady"]):
        held = max(
            program.steps, key=lambda each: min(each.end_ns, step["end_ns"]) - max(each.start_ns, step["start_ns"])
        )
        if not held.is_main or abs(step["n"] - held.launches) > 0.1 * held.launches:
            return f"a step has {step['n']} launches where the program's has {held.launches}, or is of another class"
    if whole["steps"] < len(true) / 2:
        return f"only {whole['steps']} of {len(true)} steps count"
    if program.kind == "train" and whole["step_micro_batches"] != program.micro_batches:
        return f"{whole['step_micro_batches']} micro-batches"
    return "right"
