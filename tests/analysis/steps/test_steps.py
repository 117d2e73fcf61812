"""Steps of loops that were written down on paper, and of real programs with no marks."""

import csv
import shutil
import sqlite3

import pytest

import generated_programs
from kpipe.launchers import tools
from support import RECORDINGS, analyze, cli, findings, mapping, needs_nsys, needs_reference, row, value
from traces import MS, US, S, Trace, constant, power_log

KINDS = "SELECT kind, count(*) FROM steps WHERE NOT steady GROUP BY kind"
CLASSES = "SELECT name, steps, step_ns FROM step_classes"
LAYER = ["norm", "qkv_gemm", "attention", "out_gemm", "norm", "mlp_gemm"]


class Program(generated_programs.Program):
    def train(self, duration=100 * US):
        self.run("embed", *LAYER * 3, "loss", *(f"{name}_backward" for name in LAYER * 3), "adam", duration=duration)


def test_the_step_of_generate_is_the_token_and_not_the_layer_or_the_call():
    program = Program()
    for _ in range(4):
        began = program.now
        program.run("prefill", duration=20 * MS)
        for token in range(30):
            program.run("embed", *LAYER * 8, "head", "argmax", duration=100 * US + 100 * token)
            program.read_result()
        program.range("generate", began, program.now)
    run = analyze(program.write())
    assert row(run, "SELECT step_source, step_launches FROM summary") == {"step_source": "pattern", "step_launches": 51}
    assert value(run, "SELECT step_ns FROM summary") == pytest.approx(51 * 101_450, rel=0.002)
    assert mapping(run, "SELECT name, steps FROM step_classes WHERE NOT is_main") == {"prefill": 3}


def test_layers_are_no_steps_although_nothing_waits_for_a_result():
    program = Program()
    for _ in range(5):
        program.run("embed", "rotary", *LAYER * 24, "head")
    assert value(analyze(program.write()), "SELECT step_launches FROM summary") == 147


def test_an_evaluation_in_between_is_a_class():
    program = Program()
    for step in range(60):
        program.train()
        if step % 25 == 24:
            program.run(*["embed", *LAYER * 3, "accuracy"] * 10)
    run = analyze(program.write())
    assert value(run, "SELECT step_ns FROM summary") == 39 * 100 * US
    assert mapping(run, CLASSES) == {"train": (60, 3900 * US), "eval": (20, 2000 * US)}


def test_a_step_is_the_optimizers_with_its_micro_batches_inside():
    program = Program()
    for batch in range(81):
        program.now = program.copy(program.now, 10 * US, 1000)
        program.run("embed", *LAYER * 3, "loss")
        program.run(*["adam"] * (batch % 4 == 3), duration=2 * MS)
    run = analyze(program.write(), items=1004)
    assert row(run, "SELECT step_ns, step_micro_batches FROM summary") == {
        "step_ns": 10_040 * US,
        "step_micro_batches": 4,
    }
    assert value(run, "SELECT items_per_s FROM summary") == pytest.approx(100_000, rel=0.01)
    assert "4 micro-batches" in findings(run)["micro_batches"]
    assert value(analyze("run", step="embed"), "SELECT step_ns FROM summary") == pytest.approx(2510 * US, rel=0.01)


def test_compiles_are_named_and_a_rare_stall_is_a_class():
    program = Program()
    for step in range(103):
        if step in (1, 40):
            program.call("cuModuleLoadData", program.now + MS, program.now + 2 * MS)
            program.now += 2 * S
        program.now += 50 * MS * (step % 50 == 49)
        program.train()
    run = analyze(program.write())
    assert mapping(run, KINDS) == {"compile": 1, "recompile": 1, "recurring": 2}
    assert mapping(run, CLASSES) == {"train": (99, 3900 * US), "train + stall": (2, 53_900 * US)}


def compile_and_tune(program):
    """Ten seconds on the host, and then a compiler times a kernel 150 times, each after it has flushed the cache."""
    program.now += 10 * S
    program.call("cuModuleLoadData", program.now - 2 * MS, program.now - MS)
    program.run(*["fill", "norm"] * 150, duration=20 * US)


@pytest.mark.parametrize("mark", [None, "step"])
@pytest.mark.parametrize("last", ["adam", "argmax"])
@pytest.mark.parametrize("compiling", [(0, 1), (1, 2, 30), (20, 40), (30, 59)])
def test_steps_in_which_a_compiler_tries_kernels_are_no_class(mark, last, compiling):
    """They take a hundred times as long as all the others together, and most of their launches are the compiler's."""
    program = Program()
    for step in range(60):
        began = program.now
        program.upload(100 * US)
        program.run("embed")
        if step in compiling:
            compile_and_tune(program)
        program.run(*LAYER * 3, "loss", last)
        program.read_result()
        if mark:
            program.range(mark, began, program.now)
    run = analyze(program.write())
    assert value(run, "SELECT step_ns FROM summary") == 22 * 100 * US
    assert value(run, "SELECT count(*) FROM step_classes") == 1
    slow = "SELECT kind FROM steps WHERE duration_ns > 1e9"
    assert set(run.sql(slow)["kind"]) <= {"autotune", "recompile"}


def test_an_evaluation_that_compiles_every_time_is_still_a_class():
    program = Program()
    for step in range(62):
        program.train()
        if step % 20 == 19:
            program.call("cuModuleLoadData", program.now + MS, program.now + 2 * MS)
            program.now += S
            program.run("embed", *LAYER * 3, "accuracy")
    run = analyze(program.write())
    assert mapping(run, CLASSES) == {"train": (62, 3900 * US), "eval": (3, S + 2000 * US)}


def test_compiles_count_where_they_go_on_to_the_end():
    program = Program()
    for step in range(40):
        program.run("embed")
        if step % 2:
            compile_and_tune(program)
        program.run(*LAYER * 3, "loss", "adam")
    run = analyze(program.write())
    assert value(run, "SELECT count(*) FROM step_classes") == 1
    assert value(run, "SELECT step_ns FROM summary") == pytest.approx(5 * S, rel=0.03)
    assert "50%" in findings(run)["compiles_recur"]


def test_a_wait_belongs_to_the_phase_that_waited_with_its_joules():
    program = Program()
    for _ in range(100):
        program.range("step", program.now, program.now + 30 * MS)
        program.range("data", program.now, program.now + 20 * MS)
        program.now += 20 * MS
        program.run("work", duration=10 * MS)
    run = analyze(program.write(), power_log(constant(300)), items=64)
    assert mapping(run, "SELECT path, step_ns FROM phases") == {"step": 30 * MS, "step/data": 20 * MS}
    assert value(run, "SELECT step_energy_j FROM phases WHERE path = 'step'") == pytest.approx(9, rel=0.02)
    assert value(run, "SELECT step_energy_j FROM phases WHERE path = 'step/data'") > 1
    assert value(run, "SELECT items_per_s FROM summary") == pytest.approx(64 / 0.03, rel=0.001)


def test_set_up_is_no_reason_to_pin_memory():
    program = Program()
    program.now = program.copy(program.now, 500 * MS, 10**9, pageable=True)
    for _ in range(20):
        program.train()
    assert "pageable_copies" not in findings(analyze(program.write()))


def test_a_step_can_be_named_and_a_run_may_have_none():
    program = Program()
    program.run("a", "b", "c", "d")
    assert "no_steps" in findings(analyze(program.write()))
    program.run(*LAYER * 9)
    assert value(analyze(program.write("more.sqlite"), step="attention"), "SELECT step_launches FROM summary") == 6
    assert "The nearest are 'attention'" in cli("analyze", "run", "--step=atention", status=1).stderr


def test_the_cost_of_tracing_is_taken_off_though_a_simulated_step_is_a_slow_one():
    """Tracing takes 5 of the 20 µs of each of 4,000 calls. One of the two steps that are simulated also stalls."""
    trace, now = Trace(), 0
    for stall_ms in 0, 0, 50, 0:
        began = now
        for launch in range(4000):
            now += 20 * US + (launch == 50) * stall_ms * MS
            end = trace.kernel("abc"[launch % 3], now + 3 * US, 2 * US, call=now)
        trace.range("step", began + 10 * US, end)
    tracing_ns = value(analyze(trace.write()), "SELECT step_ns - plain_step_ns FROM summary")
    assert tracing_ns == pytest.approx(20 * MS, rel=0.2)


def test_the_cost_of_tracing_is_taken_off_only_where_the_host_is_the_limit():
    for kernel_ns, plain_ns in (2 * US, 3 * 15 * US), (40 * US, 3 * 41 * US):
        trace = Trace()
        for launch in range(300):  # a call every 20 µs, of which tracing takes 5
            trace.kernel(
                "abc"[launch % 3], launch * max(20 * US, kernel_ns + US) + 3 * US, kernel_ns, call=launch * 20 * US
            )
        run = analyze(trace.write(f"{kernel_ns}.sqlite"))
        assert value(run, "SELECT plain_step_ns FROM summary") == pytest.approx(plain_ns, rel=0.001)
        assert value(run, "SELECT sum(step_ns) FROM critical_path") == pytest.approx(plain_ns, rel=0.001)


@pytest.mark.parametrize(
    ("recording", "launches", "own_clock_ms", "set_aside"),
    [("generate", 531, 16.67, "compile"), ("recompile", 66, 4.324, "recompile"), ("jax", 33, 0.8096, "warm_up")],
)
def test_real_programs_agree_with_their_own_clocks(analysed, recording, launches, own_clock_ms, set_aside):
    run = analysed(f"{recording}.sqlite.gz")
    assert value(run, "SELECT step_launches FROM summary") == pytest.approx(launches, rel=0.01)
    assert value(run, "SELECT step_ns FROM summary") == pytest.approx(own_clock_ms * MS, rel=0.04)
    assert set_aside in mapping(run, KINDS)


def test_only_the_longer_of_two_streams_is_critical(analysed):
    path = "SELECT label FROM critical_path JOIN kernels USING (kernel_id)"
    assert set(analysed("streams.sqlite.gz").sql(path)["label"]) == {"load", "left", "join"}


@needs_reference
@needs_nsys
@pytest.mark.parametrize("program", ["streams", "mlp_train", "resnet50_train", "resnet18_infer", "copy_train"])
def test_plain_steps_are_those_measured_with_no_profiler(program):
    folder = RECORDINGS / "changes"
    with (folder / "truth.csv").open() as file:
        truth = next(each for each in csv.DictReader(file) if each["program"] == program)
    tools.find("nsys").run("export", "--type=sqlite", "--output=marked.sqlite", folder / f"{program}.nsys-rep")
    sqlite3.connect(shutil.copy("marked.sqlite", "bare.sqlite")).executescript("DROP TABLE NVTX_EVENTS")
    for trace in "marked.sqlite", "bare.sqlite":
        found = row(analyze(trace, folder / f"{program}.power.csv"), "FROM summary")
        assert found["step_ns"] == pytest.approx(float(truth["traced_step_ms"]) * MS, rel=0.04)
        assert found["plain_step_ns"] == pytest.approx(float(truth["step_ms"]) * MS, rel=0.1)
        assert found["plain_step_energy_j"] == pytest.approx(float(truth["step_j"]), rel=0.1)


@needs_reference
def test_a_loader_bound_run_has_the_rate_that_it_printed():
    found = row(analyze((RECORDINGS / "models").glob("resnet_loader_bound.*")), "FROM summary")
    measured = found["plain_step_ns"], found["plain_step_energy_j"], found["items_per_s"]
    assert measured == pytest.approx((88.2 * MS, 25.4, 1451), rel=0.08)


def test_a_step_in_which_the_recording_ends_is_not_steady(analysed):
    run = analysed("gpt2.sqlite.gz")
    assert value(run, "SELECT steady FROM steps ORDER BY step_id DESC LIMIT 1") is False
    assert value(run, "SELECT step_launches FROM summary") == 417


def test_a_phase_that_only_ends_in_the_first_step_is_not_on_the_screen(train):
    assert "warmup" not in cli("show", train.path).stdout
