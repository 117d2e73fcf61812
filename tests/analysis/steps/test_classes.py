"""Programs with several kinds of step, with steps that change, and with none. Each answer is worked out on paper."""

import csv
import gzip
import random
import sqlite3
from pathlib import Path

import pytest

import kpipe
from generated_programs import BACKWARD, LAYER, Generated, Program, verdict
from kpipe.analysis.steps import serving
from support import FIXTURES, PUBLIC, RECORDINGS, analyze, cli, findings, mapping, needs_reference, row, rows, value
from traces import MS, US, Trace

CLASSES = "SELECT name, steps, step_ns FROM step_classes"


def train(program, *kernels, duration=100 * US, update_grid=1000):
    program.upload()
    program.run(*(kernels or ["embedding", *LAYER * 2, "nll_loss", *BACKWARD * 2]), duration=duration)
    program.run("adam", grid=update_grid)


@pytest.mark.parametrize("seed", [*range(20, 40), 1068, 1148, 2141])
def test_a_generated_program_gets_its_steps_or_none(seed):
    program = Generated(seed)
    assert verdict(program, analyze(program.write())) == ("none" if program.kind == "one pass" else "right"), str(
        program
    )


@pytest.mark.parametrize("kernels", [["gemm_long", "loss"], ["attend_long", "mix_long"]])
def test_a_long_batch_is_counted_and_gated(kernels):
    for name, long_ms in ("a", 6), ("b", 12):
        program = Program()
        for step in range(60):
            train(program, *kernels, duration=long_ms * MS) if step % 6 == 5 else train(
                program, "gemm", "loss", duration=MS
            )
        run = analyze(program.write(f"{name}.sqlite"), output=name, items=100)
        mean_ms = (5 * 2 + 2 * long_ms) / 6 + 0.11
        assert value(run, "SELECT items_per_s FROM summary") == pytest.approx(100e3 / mean_ms, rel=0.03)
    assert kpipe.diff("a", "b", fail_over="5%").failures
    assert not kpipe.diff("a", "a", fail_over="5%").failures


def test_a_critic_and_a_generator_are_two_classes():
    program = Program()
    for step in range(60):
        is_generator = step % 6 == 5
        train(program, duration=300 * US if is_generator else 100 * US, update_grid=50 if is_generator else 1000)
    assert mapping(analyze(program.write()), CLASSES) == {"train": (50, 3310 * US), "train 2": (10, 9710 * US)}


def test_an_rnn_of_varying_length():
    program, chance = Program(), random.Random(1)
    lengths = [chance.randint(20, 80) for _ in range(40)]
    for length in lengths:
        train(program, *["gemm", "cell"] * length, "loss", *["cell_backward", "gemm_dgrad"] * length, duration=40 * US)
        program.read_result()
    found = rows(analyze(program.write()), "SELECT activities, micro_batches, steady FROM steps")
    assert [step["activities"] for step in found] == [4 * length + 3 for length in lengths]
    assert {step["micro_batches"] for step in found if step["steady"]} == {1}


PASSES = {
    "many embeddings": [*["lookup"] * 12, "gemm", "loss", "gemm_wgrad", *[*["sort"] * 8, "scan", "scatter"] * 12],
    "a frozen backbone": [*LAYER * 12, "gemm_head", "loss", "gemm_wgrad"],
    "a teacher": [*LAYER * 24, *LAYER * 2, "loss", *BACKWARD * 2],
}


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("model", PASSES)
def test_a_part_that_a_model_repeats_is_no_micro_batch(model, passes):
    program = Program()
    for _ in range(10):
        kernels = PASSES[model] * passes
        kernels.insert(-1, "ncclDevKernel_AllReduce_Sum_f32_RING_LL")  # only the last pass exchanges gradients
        train(program, "fill", *kernels, "multi_tensor_apply<LpNorm>", "clamp")
    assert value(analyze(program.write()), "SELECT step_micro_batches FROM summary") == passes


def test_what_runs_no_model_between_two_epochs_is_no_evaluation():
    program = Program()
    for step in range(60):
        train(program)
        if step % 10 == 9:
            program.upload(2 * MS)  # the next epoch's order
    assert mapping(analyze(program.write()), "SELECT name, steps FROM step_classes").keys() == {"train", "other"}


def test_training_leads_although_validation_has_more_steps():
    program = Program()
    for name in (["train_step"] * 10 + ["val_step"] * 40) * 4:
        began = program.now
        train(program) if name == "train_step" else program.run("embedding", *LAYER * 2)
        program.range(name, began, program.now)
    run = analyze(program.write())
    assert mapping(run, CLASSES) == {"train_step": (40, 3310 * US), "val_step": (160, 1700 * US)}
    assert value(run, "SELECT step_name FROM summary") == "train_step"
    assert "val_step" in cli("show", "run").stdout


def test_the_rollouts_and_the_updates_of_reinforcement_learning():
    program = Program()
    for _ in range(5):
        for _ in range(64):
            program.upload()
            program.run("gemm", "tanh", "gemm_head", "multinomial")
            program.download()
        for _ in range(8):
            train(
                program,
                "gather",
                "gemm",
                "tanh",
                "gemm_head",
                "ratio",
                "clip",
                "gemm_dgrad",
                "tanh_backward",
                "gemm_wgrad",
            )
    found = mapping(analyze(program.write()), CLASSES)
    assert found.pop("train") == (40, 1010 * US)
    assert list(found.values()) == [(320, 415 * US)]


def test_a_growing_cache_is_no_warm_up():
    program = Program()
    for token in range(900):
        program.run("embedding", "gemm", "argmax", duration=100 * US + 100 * token)
        program.download()
    run = analyze(program.write())
    assert value(run, "SELECT steps FROM summary") >= 899
    assert "drifts from 3" in findings(run)["step_drifts"]


def test_only_the_later_of_two_regimes_counts():
    program = Program()
    for step in range(50):
        program.now += 10 * MS * (step < 25)
        train(program)
    run = analyze(program.write())
    assert row(run, "SELECT steps, step_ns FROM summary") == {"steps": 25, "step_ns": 3310 * US}
    assert "the last 25 take 3.31 ms" in findings(run)["regime_changed"]
    assert "host_work" not in mapping(run, "SELECT code, title FROM fixes")


def test_a_rare_checkpoint_is_a_class_and_can_be_made_faster():
    program = Program()
    for step in range(400):
        if step % 100 == 50:
            program.range("checkpoint", program.now + US, program.now + 1000 * MS - US)
            program.now += 1000 * MS
        began = program.now
        train(program, "gemm", "loss", duration=3945 * US)
        program.read_result()
        program.range("step", began, program.now)
    run = analyze(program.write())
    assert mapping(run, CLASSES) == {"train": (396, 8 * MS), "train + checkpoint": (4, 1008 * MS)}
    found = kpipe.whatif(run, host_speedups={"checkpoint": 100})
    assert (found.before_ns, found.after_ns) == pytest.approx((18 * MS, 8.1 * MS), rel=0.02)
    assert value(run, "SELECT path FROM fixes JOIN phases USING (phase_id) WHERE position = 1") == "checkpoint"


def test_the_gate_goes_by_the_item_and_needs_items_on_both_sides():
    for name, duration, items in ("a", 100, 32), ("twice", 180, 64), ("unsaid", 80, None):
        program = Program()
        for _ in range(30):
            train(program, duration=duration * US)
        analyze(program.write(f"{name}.sqlite"), output=name, items=items)
    assert kpipe.diff("a", "twice", fail_over="5%").failures == []
    assert kpipe.diff("twice", "a", fail_over="5%").failures
    assert "Only A has items" in kpipe.diff("a", "unsaid", fail_over="5%").failures[0]


def test_a_new_stall_or_a_slower_evaluation_fails_the_gate():
    for name, stall_ms, eval_us in ("a", 0, 100), ("stalls", 200, 100), ("eval", 0, 130):
        program = Program()
        for step in range(120):
            program.now += stall_ms * MS * (step % 40 == 20)
            train(program)
            for _ in range(4 * (step % 30 == 9)):
                program.upload()
                program.run("embedding", *LAYER * 2, "accuracy", duration=eval_us * US)
                program.download()
        analyze(program.write(f"{name}.sqlite"), output=name)
    assert "The time of all steps rose" in kpipe.diff("a", "stalls", fail_over="5%").failures[0]
    assert "The time of eval rose by 29.8%" in cli("diff", "a", "eval", "--fail-over", "5%", status=3).stderr


def test_ranges_that_differ_in_a_number_are_one_phase():
    program = Program()
    for step in range(5):
        began = program.now
        for name in "block 1", "block 2", "fc1", "fc2":
            program.range(name, program.now, program.now + 100 * US)
            program.run(name[:2])
        program.range(f"step{step}", began, program.now)
    run = analyze(program.write())
    assert mapping(run, "SELECT path, instances FROM phases") == {
        "step": 5,
        "step/block": 10,
        "step/fc1": 5,
        "step/fc2": 5,
    }
    assert value(run, "SELECT list(number ORDER BY number) FROM ranges WHERE name LIKE 'step%'") == [0, 1, 2, 3, 4]
    assert value(analyze("run", ranges="block 2"), "SELECT count(*) FROM launches") == 5


@pytest.mark.parametrize(
    ("mark", "said"),
    [
        ("execute_context_2(6144)_generation_3(3)", ("mixed", 5, 6147)),
        ("execute_context_1(888_788544)_generation_0(0)", ("prefill", 1, 888)),
        ("execute_64_context_0(sq0sk0sqsq0sqsk0)_generation_64(sq64sk131072sqsq64sqsk131072)", ("decode", 64, 64)),
        ("execute_new_0_cached_7", ("decode", 7, 7)),
        ("execute_new_2_cached_7", ("mixed", 9, None)),
        ("step[DECODE bs=64]", ("decode", 64, 64)),
        ("step[EXTEND bs=2 toks=14721]", ("prefill", 2, 14721)),
        ("step[MIXED bs=2]", ("mixed", 2, None)),
        ("[Executor] _forward_step 65: 1 ctx reqs, 0 gen reqs", ("prefill", 1, None)),
        ("[Executor] _forward_step: 0 ctx reqs, 12 gen reqs", ("decode", 12, 12)),
    ],
)
def test_a_servers_mark(mark, said):
    found = serving.parse(mark)
    assert (found.name, found.batch_size, found.tokens) == said


def test_a_servers_steps_by_class_and_batch_size(analysed):
    run = analysed("cases/prefill-as-steady-a.json")
    assert mapping(run, "SELECT name, steps, items FROM step_classes") == {"decode": (10, 6.9), "mixed": (2, 1057.5)}
    assert value(run, "SELECT count(*) FROM phases") == 1
    assert "decode,4,2,2.0,2000.0" in cli("sql", run.path, "--recipe", "serving", "--format", "csv").stdout


def test_the_phases_of_an_unmarked_step_are_those_of_the_marked_one(analysed):
    """The trace's own ranges give the truth, and PyTorch's thread for the backward pass stands in for them."""
    marked = mapping(analysed("train.sqlite.gz"), "SELECT name, step_busy_ns FROM phases")
    Path("train.sqlite").write_bytes(gzip.decompress((FIXTURES / "train.sqlite.gz").read_bytes()))
    sqlite3.connect("train.sqlite").executescript("DROP TABLE NVTX_EVENTS")
    found = mapping(analyze("train.sqlite"), "SELECT name, step_busy_ns FROM phases WHERE kind = 'inferred'")
    for name in "forward", "backward", "optimizer":
        assert found[name] == pytest.approx(marked[name], rel=0.02)


@needs_reference
def test_a_checkpointed_model_recomputes_its_blocks(analysed):
    run = analysed(PUBLIC / "kineto/mi300_resnet_train_stack.json.gz")
    recomputed = """
        SELECT count(*) FROM launches JOIN operators o USING (operator_id)
        JOIN phases p ON p.phase_id = inferred_phase_id
        WHERE p.name = 'recomputation' AND o.name = 'aten::native_batch_norm' GROUP BY step_id LIMIT 1
    """
    assert value(run, recomputed) % 19 == 0  # ResNet-18 has 19 batch norms in its four checkpointed stages


@needs_reference
def test_a_real_generation_has_its_prefills_and_its_tokens(analysed):
    run = analysed(RECORDINGS / "jobs/gen.sqlite.gz")
    assert value(run, "SELECT step_busy_ns FROM summary") == pytest.approx(11.3 * MS, rel=0.05)
    assert mapping(run, "SELECT name, steps FROM step_classes") == {"decode": pytest.approx(119, abs=2), "prefill": 5}


LISTED = PUBLIC / "applications" / "SOURCES.tsv"
APPLICATIONS = list(csv.DictReader(LISTED.read_text().splitlines() if LISTED.exists() else [], delimiter="\t"))


@needs_reference
@pytest.mark.parametrize("listed", APPLICATIONS, ids=lambda listed: listed["file"])
def test_a_real_application_has_its_true_step_or_none(listed):
    step_ns = value(analyze(LISTED.with_name(listed["file"])), "SELECT max(step_ns) FROM summary")
    if step_ns or listed["steps"] not in ("", "1"):
        assert step_ns == pytest.approx(float(listed["step_ms"]) * MS, rel=0.05)


@needs_reference
def test_a_marks_lengths_give_attention_its_work():
    """64 heads of 64, and 9 prefills and 37 decodes whose sums are in the mark. Every other layer has a window."""
    pairs = 7_671_310 + 34_489 - (7_475_785 - 8_155) / 2
    run = analyze(PUBLIC / "applications/vllm_piecewise.json.gz")
    assert mapping(run, "SELECT flops, launches FROM roofline WHERE operator LIKE 'vllm%'") == {4 * 64 * 64 * pairs: 12}


@needs_reference
def test_few_steps_of_a_loader_have_an_interval_that_holds_the_truth(analysed):
    trace = RECORDINGS / "models/resnet_loader_bound.sqlite.gz"
    end_ns = value(analysed(trace), "SELECT end_ns FROM steps ORDER BY step_id LIMIT 1 OFFSET 13")
    found = row(analyze(trace, end=end_ns / 1e9), "FROM summary")
    assert found["step_low_ns"] < 88.2 * MS < found["step_high_ns"]


def test_a_step_in_which_the_trace_ends_is_no_evaluation():
    program, forward = Program(), ["embedding", *LAYER * 2, "nll_loss"]
    for micro_batch in range(43):  # the last step has three of its four
        program.upload()
        program.run(*forward)
        program.read_result()
        program.upload()
        program.run(*BACKWARD * 2)
        program.read_result()
        if micro_batch % 4 == 3:
            program.run("adam", grid=1000)
    run = analyze(program.write())
    assert mapping(run, "SELECT name, steps FROM step_classes") == {"train": 10}
    assert value(run, "SELECT count(*) FROM steps") == 10


@pytest.mark.parametrize(("mark", "has_steps"), [("kpipe::mark slowed", False), ("begun", True)])
def test_a_compilers_timing_loop_in_a_first_step_that_never_ends_is_no_step(mark, has_steps):
    trace = Trace()
    trace.mark(mark, MS)
    for call in range(300):
        trace.kernel("triton_red_fused_sum_1", (2 + call) * MS, 100 * US)
    assert bool(rows(analyze(trace.write()), "FROM steps")) == has_steps
