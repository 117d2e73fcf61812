"""An nsys trace and PyTorch's trace of the host, from one run: the join, and how its names reach the other steps."""

import json
import random
from pathlib import Path

import pytest

from pytorch_traces import MAIN, TorchTrace
from support import FIXTURES, RECORDINGS, analyze, cli, findings, mapping, needs_reference, row, rows, value
from traces import EPOCH, MS, US, S, Trace

LAYERS = 6
BY_MODULE = """
SELECT path, count(*) FROM launches JOIN steps USING (step_id) LEFT JOIN modules USING (module_id)
WHERE steady GROUP BY path
"""


class Program:
    """A model of six layers, each a product, an activation and a sum. Every launch takes the host 100 µs.

    The product's kernel depends on the length, and for a length of 300 or more a helper follows it.
    """

    def __init__(self, lengths, named=1, ahead_us=0, drift=0, marks=True, stall_ms=500):
        self.trace, self.host = Trace(), TorchTrace(baseTimeNanoseconds=EPOCH)
        self._random = random.Random(0)
        self._ahead_us, self._drift, self._marks, self.now = ahead_us, drift, marks, S
        for number, length in enumerate(lengths):
            self._is_named = number == named
            self._mark("step")
            if self._is_named:
                self._mark("slowed")
                self._mark("named")
            self._step(length)
            if self._is_named:
                self.now += stall_ms * MS
                self._is_named = False
                self._mark("resumed")

    def _on_host(self, ns):
        return S / US + (ns - S) / US * (1 + self._drift) + self._ahead_us

    def _span(self, category, name, start, **arguments):
        if self._is_named:
            ts = self._on_host(start)
            self.host.span(category, name, ts, self._on_host(self.now) - ts, **arguments)

    def _mark(self, name):
        if self._marks:
            self.trace.mark(f"kpipe::mark {name}", self.now + US, pid=MAIN, tid=MAIN)
            self.now += 2 * US
            self._span("user_annotation", f"kpipe::mark {name}", self.now - 2 * US)

    def _operator(self, name, kernels, length):
        start, self.now = self.now, self.now + self._random.randrange(3, 35) * US
        for kernel in kernels:
            self.trace.kernel(
                kernel, self.now + 70 * US, 20 * US, grid=length, call=self.now, call_ns=60 * US, pid=MAIN, tid=MAIN
            )
            self.now += 62 * US
        shapes = {"Input Dims": [[length, 64], [64, 64]], "Input type": ["float", "float"]}
        self._span("cpu_op", name, start, **shapes)
        self.now = start + 100 * US * len(kernels)

    def _step(self, length):
        began = self.now
        self._operator("aten::embedding", ["gather"], length)
        for layer in range(LAYERS):
            start = self.now
            self._operator("aten::mm", [f"gemm_{length // 100}"] + ["splitKreduce_kernel"] * (length >= 300), length)
            self._span("user_annotation", f"kpipe::module Linear layers.{layer}.linear", start)
            if length == 500:  # only this shape needs a copy
                self._operator("aten::copy_", ["direct_copy"], length)
            self._operator("aten::gelu", ["gelu"], length)
            self._operator("aten::add", ["add"], length)
            self._span("user_annotation", "kpipe::library net/model.py:9", start)
            self.now += US
            self._span("user_annotation", f"kpipe::module Block layers.{layer}", start - US)
            self.now += 2 * US
        self._span("user_annotation", "kpipe::module Net Net", began - US // 2)
        self._operator("aten::_foreach_add_", ["multi_tensor_apply"], 7)
        self._span("user_annotation", "kpipe::line entra%C3%AEner.py:5", began - US)
        self.trace.range("step", began - US, self.now, pid=MAIN, tid=MAIN)
        self.now += 5 * US

    def run(self, *more):
        return analyze(self.trace.write(), self.host.write(), *more)


def expected(steps, in_block=2):
    modules = {f"layers.{layer}.linear": steps for layer in range(LAYERS)}
    return modules | {f"layers.{layer}": in_block * steps for layer in range(LAYERS)} | {"Net": steps, None: steps}


def test_five_steps_give_modules_lines_shapes_and_three_steady_steps():
    run = Program([100] * 5).run()
    assert [each["kind"] for each in rows(run, "FROM steps")] == ["warm_up", "named", "steady", "steady", "steady"]
    assert mapping(run, BY_MODULE) == expected(3)
    assert row(run, "SELECT calls, flops FROM operators WHERE name = 'aten::mm'") == {
        "calls": 30,
        "flops": 30 * 2 * 100 * 64 * 64,
    }
    places = "SELECT DISTINCT location, model_location FROM launches JOIN kernels USING (kernel_id) WHERE name = 'gelu'"
    assert row(run, places) == {"location": "entraîner.py:5", "model_location": "net/model.py:9"}
    # The half second in which the hook saved its trace is in no steady step, and nsys slowed all of them.
    assert value(run, "SELECT step_ns FROM summary") == pytest.approx(2 * MS, rel=0.04)
    assert value(run, "SELECT plain_step_method FROM summary") == "corrected"


@pytest.mark.parametrize(("ahead_us", "marks"), [(-730, False), (45_000, True)])
def test_the_clocks_need_not_agree(ahead_us, marks):
    run = Program([100] * 8, ahead_us=ahead_us, marks=marks, drift=2e-4).run()
    steady = value(run, "SELECT steps FROM summary")
    assert steady == 5 + marks  # with no marks, the step that may hold the saving is set aside too
    assert mapping(run, BY_MODULE) == expected(steady)


def test_names_reach_steps_of_other_shapes_and_work_does_not():
    run = Program([100, 100, 200, 100, 400, 500, 200, 400]).run()
    found = rows(
        run,
        "SELECT k.name AS kernel, grid_x, o.name AS operator, shapes, path, step_id FROM launches"
        " JOIN kernels k USING (kernel_id) LEFT JOIN operators o USING (operator_id)"
        " LEFT JOIN modules USING (module_id) WHERE step_id > 1 ORDER BY launch_id",
    )
    for step in range(2, 8):
        products = [each["path"] for each in found if each["step_id"] == step and each["kernel"].startswith("gemm")]
        assert products == [f"layers.{layer}.linear" for layer in range(LAYERS)]
    assert {each["operator"] for each in found if each["kernel"].startswith(("gemm", "splitK"))} == {"aten::mm"}
    copies = [(each["path"], each["operator"]) for each in found if each["kernel"] == "direct_copy"]
    assert copies == [(f"layers.{layer}", None) for layer in range(LAYERS)]
    assert {each["step_id"] for each in found if each["shapes"]} == {3}
    assert value(run, "SELECT sum(flops) FROM operators WHERE name = 'aten::mm'") <= 3 * LAYERS * 2 * 100 * 64 * 64


def log(pid, *lines):
    header = {"kpipe_program": 1, "pid": pid, "host": "node", "rank": None}
    Path(f"program-{pid}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in [header, *lines]))
    return Path(f"program-{pid}.jsonl")


def test_the_peak_of_memory_is_the_whole_real_runs_and_says_so_until_then():
    so_far, later = (
        {"peak_memory_bytes": 5.45e9, "is_final": False},
        log(99, {"peak_memory_bytes": 1e9, "is_final": True}),
    )
    run = Program([100] * 5).run(log(MAIN, so_far), later)
    assert "5.45 GB of tensors at the peak so far" in cli("show", run.path, env={"COLUMNS": "200"}).stdout
    log(MAIN, so_far, {"peak_memory_bytes": 10.09e9, "is_final": True})
    assert row(analyze("run"), "SELECT peak_memory_bytes AS peak, peak_is_final AS final FROM summary") == {
        "peak": 10.09e9,
        "final": True,
    }


@pytest.mark.parametrize(("cut", "peak"), [(1, 7e9), (5, 5e9)], ids=["no final newline", "half written"])
def test_the_last_line_of_a_log_counts_if_it_is_whole(cut, peak):
    file = log(MAIN, {"peak_memory_bytes": 5e9}, {"peak_memory_bytes": 7e9})
    file.write_text(file.read_text()[:-cut])
    assert value(Program([100] * 5).run(file), "SELECT peak_memory_bytes FROM summary") == peak


@pytest.mark.parametrize(("step_ns", "method"), [(1.9e6, "measured"), (0.1e6, "corrected"), (4e6, "corrected")])
def test_a_timing_with_no_profiler_is_used_if_it_can_be_that_of_these_steps(step_ns, method):
    run = Program([100] * 8).run(log(99, {"step_ns": step_ns}))
    assert value(run, "SELECT plain_step_method FROM summary") == method


def test_a_program_that_ends_with_its_named_step_has_no_plain_step():
    run = Program([100] * 2).run()
    assert value(run, "SELECT plain_step_ns FROM summary") is None
    assert "profiler_slows_host" in findings(run)
    assert value(run, "SELECT count(*) FROM modules") == 2 * LAYERS + 1


def test_a_graphs_kernels_have_the_names_of_its_capture():
    """graphed.py on an H100, with only the names that were recorded during the capture. A layer has two Linears."""
    run = analyze(FIXTURES / "graphed.sqlite.gz", FIXTURES / "graphed.pt.trace.json.gz")
    products = (
        "FROM launches JOIN operators o USING (operator_id) JOIN modules USING (module_id) JOIN steps USING (step_id)"
    )
    in_a_step = mapping(
        run,
        f"SELECT path, count(*) / count(DISTINCT step_id) {products} WHERE steady AND class_name = 'Linear' GROUP BY 1",
    )
    assert in_a_step == {f"layers.{layer}.linear{number}": 1 for layer in range(4) for number in (1, 2)}
    flops = "SELECT sum(flops) / sum(calls) FROM operators WHERE name = 'aten::addmm' AND shapes LIKE '%[2048, 2048]%'"
    assert value(run, flops) == pytest.approx(2 * 8 * 256 * 512 * 2048, rel=0.001)


@needs_reference
def test_a_real_pair_with_no_marks():
    """Every launch of the two recorded steps is in an operator, and each of their 510 products in mm or addmm."""
    run = analyze(*(RECORDINGS / "jobs").glob("one_run.*"))
    assert value(run, "SELECT count(*) - count(operator_id) FROM launches JOIN steps USING (step_id) WHERE steady") == 0
    products = """
        SELECT o.name IN ('aten::mm', 'aten::addmm'), count(*) FROM launches JOIN kernels k USING (kernel_id)
        JOIN operators o USING (operator_id) JOIN steps USING (step_id) WHERE steady AND k.name LIKE 'nvjet%' GROUP BY 1
    """
    assert list(mapping(run, products)) == [True]
    assert value(run, "SELECT step_ns FROM summary") == pytest.approx(74 * MS, rel=0.03)


@needs_reference
def test_two_tokens_name_a_real_generation_of_mixed_batches():
    run = analyze(RECORDINGS / "jobs" / "gen.sqlite.gz", RECORDINGS / "jobs" / "gen.pt.trace.json.gz")
    assert value(run, "SELECT sum(duration_ns) FILTER (module_id IS NOT NULL) / sum(duration_ns) FROM launches") > 0.95
    assert mapping(run, "SELECT DISTINCT main_module, 1 FROM kernels WHERE category = 'attention'") == {
        "Qwen2Attention": 1
    }
