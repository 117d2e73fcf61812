"""The search and its statistics, on a simulated program whose true steps are known."""

import json
import math
import re
from dataclasses import asdict

import numpy as np
import pytest

from generated_programs import Program as Traced
from kpipe.capturing.tuning import record, timing
from kpipe.capturing.tuning.record import Record
from kpipe.capturing.tuning.sampling import Sampler
from kpipe.capturing.tuning.search import Search
from kpipe.capturing.tuning.trial import Trials
from kpipe.instrument.in_pytorch.tuning.change import Line, Offer
from kpipe.instrument.in_pytorch.tuning.orders import Report
from support import FIXTURES, analyze, cli, mapping, row, value
from traces import MS, US, ncu_csv

SAME = {"output": [0, 0]}
CHECK = {"error": SAME, "deviation": SAME, "repeat": SAME, "rounding": SAME, "other_seed": None, "warm_up_ns": 0}


class Program:
    """Stands in for the driver. `step_ms` takes the names of the changes that are made, and the step's number."""

    sign, start_s = "OPTIMISER Adam", 1

    def __init__(self, step_ms, offers, work=lambda step: 1, calls=lambda step: 1, length=10**9):
        self.step_ms, self.offers, self.work, self.calls, self.length = step_ms, offers, work, calls, length
        self.starts, self.step, self.at_start = 0, None, None

    def end(self):
        self.step = None

    def prepare(self, setup):
        at_start = {each for each in setup if each.kind.needs_new_start}
        if self.step is None or at_start != self.at_start:
            self.starts, self.step, self.at_start = self.starts + 1, 0, at_start
        return self.starts

    def carry_out(self, order, limit_s):
        steps = range(self.step, min(self.step + order.steps, self.length))
        self.step += order.steps
        if self.step > self.length:
            self.end()
        made, line = {name for name, _ in order.changes}, Line("a.py:1", "after", "x")
        offers = [
            (name, asdict(Offer(name, [line], {"n": n}, compiles_little=name == "Compile")))
            for n, name in enumerate(self.offers)
        ]
        times = [1e6 * self.step_ms(made, step) for step in steps]
        return [Report(times, [*map(self.work, steps)], [*map(self.calls, steps)], checks=[CHECK], offers=offers)]


def searched(program, proposed=(), path=None):
    sampler = Sampler(program, compile_limit_s=1)
    search = Search(sampler, Trials(sampler), list(proposed))
    search.run(lambda trial: None, lambda trial: None)
    if path:
        Record(path, search, sampler, str).save()
    return search, sampler


def codes(setup):
    return {each.code for each in setup or ()}


def noise(size, seed=0):
    draw = np.random.default_rng(seed)
    return lambda: math.exp(size * draw.standard_t(3))


def test_a_noisy_and_drifting_machine_makes_next_to_no_false_gains():
    """Its speed swings by a third within a second, and each step by a tenth, with long tails."""
    jitter = noise(0.1)
    program = Program(lambda made, n: 50 * (1 + 0.33 * math.sin(n / 7)) * jitter(), ["FusedOptimiser"])
    assert sum(searched(program)[0].done[0].status == "kept" for _ in range(200)) <= 1


def test_a_gain_of_a_tenth_is_found_under_batches_that_vary_fivefold():
    lengths, jitter = np.random.default_rng(1).integers(200, 1000, 10**4), noise(0.01)
    program = Program(
        lambda made, n: lengths[n] * (0.9 if made else 1) * jitter(), ["FusedOptimiser"], lambda n: int(lengths[n])
    )
    search, sampler = searched(program)
    (trial,) = search.done
    assert (trial.status, trial.speedup.value) == ("kept", pytest.approx(1 / 0.9, rel=0.03))
    assert len(trial.before) <= 8
    assert sampler.workload.step(trial.after).value == pytest.approx(0.9e6 * lengths[: program.step].mean(), rel=0.03)


def test_prefills_are_left_out_of_a_decode_step():
    def step_ms(made, n):
        return 900 if n % 23 == 0 and n % 3 else 28 if made else 100

    program = Program(step_ms, ["OtherAttention"], lambda n: 9000 if n % 23 == 0 and n % 3 else 16, length=124)
    search, sampler = searched(program)
    assert sampler.workload.step(search.done[0].after).value == pytest.approx(28e6)
    assert sampler.workload.time_share() < 0.9


def test_a_kept_step_is_timed_without_the_slow_first_steps_and_to_the_programs_end():
    def step_ms(made, n):
        return (22 if made else 80) + (n < 16) * (n % 5 == 0) * (50 if made else 1000)

    search, sampler = searched(Program(step_ms, ["OtherAttention"], length=124))
    assert sampler.workload.step(search.done[0].after).value == pytest.approx(22e6, rel=0.03)
    assert search.done[0].speedup.value == pytest.approx(80 / 22, rel=0.1)


def test_the_first_token_of_each_batch_is_no_usual_step():
    """Each batch has a prefill, and then loads kernels for its size, which takes longer with cuDNN's attention."""
    batches = [(4, 6), (16, 31), (48, 19), (8, 39), (32, 23)]
    works = [work for size, tokens in batches for work in (900 * size, *[size] * tokens)]
    loaded = set()

    def step_ms(made, n):
        is_first = (key := (program.starts, works[n], bool(made))) not in loaded
        loaded.add(key)
        return 400 if works[n] > 100 else (22 + 140 * is_first) if made else (80 + 2400 * is_first)

    program = Program(step_ms, ["OtherAttention"], works.__getitem__, length=len(works))
    search, sampler = searched(program, ["attention_backend"])
    steps = [sampler.workload.step(sampler.blocks_of(setup)).value for setup in ((), search.same)]
    assert steps == pytest.approx([80e6, 22e6], rel=0.03)


def test_a_steps_power_leaves_out_the_prefills_beside_it():
    """A step of 100 ms at 700 W lies between steps of 200 ms at 200 W. The sensor is 16 ms late."""
    times_ns, work = np.array([2e8, 1e8, 2e8]), np.array([4, 900, 4])
    block = timing.Block(1, times_ns, work, np.ones(3), times_ns.cumsum(), np.zeros(3, bool), ["A"])
    workload, times = timing.Workload(), np.arange(1e7, 5e8, 2e7)
    workload.note_work(block)
    power = {"A": np.array([times + 16e6, np.where((times > 2e8) & (times < 3e8), 700, 200)])}
    assert record._mean_power_w([workload.usual(block)], power) == 200


def test_a_change_that_slows_the_rollout_more_than_it_speeds_the_updates_is_not_kept():
    def step_ms(made, n):
        return (6 if made else 7) + (n % 32 == 0) * (400 if made else 300)

    search, sampler = searched(Program(step_ms, ["Autocast"], calls=lambda n: 2 + 256 * (n % 32 == 0)))
    assert (sampler.workload.cycle, search.done[0].status) == (32, "no_gain")
    assert sampler.workload.step(search.done[0].before).value == pytest.approx((7 + 300 / 32) * 1e6)


@pytest.mark.parametrize(("calls", "length"), [([1] * 9, 1), ([1, 1, 5] * 2, 3), ([1, 1, 5, 1, 1], 1), ([2, 1] * 4, 2)])
def test_cycles(calls, length):
    assert timing.cycle(calls) == length


def test_changes_that_win_only_together_are_found():
    both = {"Autocast", "ChannelsLast"}
    search, _ = searched(Program(lambda made, n: 30 if both <= made else 50 + len(made), [*sorted(both), "Tf32"]))
    assert (codes(search.same), codes(search.lower)) == (set(), {"mixed_precision", "channels_last"})


def test_autocast_is_tried_again_once_graphs_have_taken_the_host_out():
    def step_ms(made, n):
        return max(1 if "CudaGraphs" in made else 12 if "Autocast" in made else 9, 3 if "Autocast" in made else 6)

    search, _ = searched(Program(step_ms, ["Autocast", "Compile", "CudaGraphs"]))
    assert (codes(search.same), codes(search.lower)) == ({"cuda_graphs"}, {"cuda_graphs", "mixed_precision"})


def test_the_order_is_the_plans_with_the_loader_first_and_compiling_last():
    offers = ["Compile", "Tf32", "FusedOptimiser", "ChannelsLast", "MoreWorkers"]
    search, _ = searched(Program(lambda made, n: 50, offers), ["fuse", "channels_last", "tensor_cores", "host_work"])
    firsts = dict.fromkeys(trial.new[-1].code for trial in search.done)
    assert list(firsts) == ["host_work", "channels_last", "tensor_cores", "fused_optimizer", "fuse"]


def test_second_tries_wait_where_the_trace_expects_only_graphs_to_win():
    """The host is the limit, so nothing else can win before them."""
    program = Program(lambda made, n: 20 if "CudaGraphs" in made else 50, ["Autocast", "ChannelsLast", "CudaGraphs"])
    search, _ = searched(program, ["cuda_graphs"])
    assert [codes(trial.new) for trial in search.done[:3]] == [{"mixed_precision"}, {"channels_last"}, {"cuda_graphs"}]


def test_a_block_is_compiled_before_the_whole_model_whatever_the_plan_says():
    search, _ = searched(Program(lambda made, n: 50, ["CudaGraphs", "Compile"]), ["cuda_graphs", "fuse"])
    assert [trial.new[-1].code for trial in search.done] == ["fuse", "cuda_graphs"]


def test_two_starts_must_differ_by_more_than_starts_do():
    for factor, status in (0.96, "no_gain"), (0.8, "kept"):
        search, _ = searched(Program(lambda made, n: 50 * factor if made else 50, ["MoreWorkers"]))  # noqa: B023
        assert search.done[0].status == status


def test_the_tables_have_each_measurement_beside_its_prediction(tmp_path):
    def step_ms(made, n):
        return 41 * (0.5 if "Compile" in made else 1) * (0.8 if "Autocast" in made else 1)

    searched(Program(step_ms, ["Compile", "Autocast"]), path=tmp_path / "trials.json")
    run = analyze(FIXTURES / "gpt2.sqlite.gz", "trials.json")
    assert mapping(run, "SELECT choice, step_ns / 1e6, speedup FROM tuned") == {
        "unchanged": pytest.approx((41, 1)),
        "same_numbers": pytest.approx((20.5, 2)),
        "lower_precision": pytest.approx((16.4, 2.5)),
    }
    fix = row(run, "FROM fixes WHERE code = 'fuse'")
    assert (fix["trial_status"], fix["measured_speedup"]) == ("kept", pytest.approx(2))
    assert (
        value(run, "SELECT predicted_ns FROM trials WHERE on_top_of IS NULL AND code = 'fuse'") == fix["main_after_ns"]
    )
    assert mapping(run, "SELECT position, base_position FROM trials") == {1: None, 2: 1, 3: None}
    assert "With lower precision: 16.4 ms ±1%, 2.50 times as fast" in cli("show", run.path).stdout


@pytest.mark.parametrize(
    ("updates", "calls", "products"),
    [
        ("cg|", [1], 2),  # a critic and its generator in turns
        ("cccccg|", [1], 6),  # the generator's updates are the boundaries, although the critic has more of the time
        ("c|c|c|g", [1, 1, 2], 4 / 3),  # the critic's are, so whole cycles are timed
        ("c|" * 9 + "g", [1], 1),  # what is rare is no part of the usual step
    ],
)
def test_a_prediction_is_for_all_that_lies_between_the_hooks_boundaries(tmp_path, updates, calls, products):
    """Each update has a product that takes 10 ms in fp32, and by its bytes no less than 6 ms."""
    trace, sgemm = Traced(), "ampere_sgemm_128x64_nn"
    for letter in updates * 30:
        if letter == "|":
            trace.mark("kpipe::mark step", trace.now - US)
        else:
            trace.run(sgemm, duration=10 * MS)
            trace.call("cudaStreamSynchronize", trace.now - 10 * MS + 5 * US, trace.now)
            trace.run("nll_loss", "gelu_backward", duration=10 * US)
            trace.run("adam", duration=10 * US, grid=ord(letter) ** 2)
    program = Program(lambda made, n: 40, ["Tf32"], calls=lambda n: calls[n % len(calls)])
    searched(program, path=tmp_path / "trials.json")
    run = analyze(trace.write(), ncu_csv([(sgemm, 10 * MS, 10**11, 6 * 10**9)]), "trials.json")
    assert set(mapping(run, "SELECT name, steps FROM step_classes")) == {"train", "train 2"}
    assert value(run, "SELECT predicted_ns FROM trials") == pytest.approx(products * 6.03 * MS, rel=0.02)


def test_a_fix_that_was_tried_only_beside_another_says_so(tmp_path):
    """Autocast leaves no product for TF32, which alone would have won."""

    def step_ms(made, n):
        return 20 if "Autocast" in made else 30 if "Tf32" in made else 40

    searched(Program(step_ms, ["Autocast", "Tf32"]), path=tmp_path / "trials.json")
    run = analyze(FIXTURES / "changes" / "mlp_train.sqlite.gz", "trials.json")
    screen = " ".join(cli("show", run.path, "--all").stdout.split())
    assert "In trial 2, on top of mixed_precision, it won nothing." in screen


def test_a_vague_step_has_no_joules_and_no_payback_on_the_screen(tmp_path):
    """Compiling takes 9.99 s and wins 20 ms a step."""
    searched(Program(lambda made, n: 20 if made else 40, ["Compile"]), path=tmp_path / "trials.json")
    saved = json.loads((tmp_path / "trials.json").read_text())
    for name, high_ns in ("sure", 21e6), ("vague", 60e6):
        for each in saved["tuned"]:
            each |= {"step_energy_j": 8}
            if each["choice"] == "same_numbers":
                each |= {"step_energy_j": 4, "warm_up_ns": 9.99e9, "step_high_ns": high_ns}
        (tmp_path / "trials.json").write_text(json.dumps(saved, indent=1))
        screen = cli("show", analyze("trials.json", output=name).path).stdout
        assert ("8.00 J → 4.00 J" in screen, "pays after 500 steps" in screen) == (name == "sure",) * 2
        assert "compiling takes 9.99 s" in screen


def test_a_machine_that_slows_down_between_two_timings_does_not_hide_a_gain(tmp_path):
    """The change wins a tenth. For the 3 s in which it is first timed alone, the machine is a fifth slower."""
    streak = [0]

    def step_ms(made, n):
        streak[0] = (streak[0] + 1) * bool(made)
        return (45 if made else 50) * (1.2 if streak[0] > 12 and n < 150 else 1)

    searched(Program(step_ms, ["FusedOptimiser"]), path=tmp_path / "trials.json")
    run = analyze("trials.json")
    steps = mapping(run, "SELECT choice, step_low_ns / 1e6, step_ns / 1e6, step_high_ns / 1e6 FROM tuned")
    assert steps["same_numbers"][1] < steps["unchanged"][1] == pytest.approx(50)
    assert re.search(r"1\.0\d to 1\.11 times as fast", cli("show", run.path).stdout)


def test_a_steps_interval_holds_what_its_turns_have_found(tmp_path):
    """The change takes 50 ms to 45. Whenever it is timed alone, the machine is a fifth slower."""
    program = Program(lambda made, n: (45 if made else 50) * (1.2 if made and is_alone else 1), ["FusedOptimiser"])
    is_alone, carry_out = False, program.carry_out

    def noting(order, limit_s):
        nonlocal is_alone
        is_alone = order.steps > 12
        return carry_out(order, limit_s)

    program.carry_out = noting
    searched(program, path=tmp_path / "trials.json")
    run = analyze("trials.json")
    for table in "trials", "tuned WHERE choice = 'same_numbers'":
        assert row(run, f"SELECT step_low_ns, step_ns FROM {table}") == pytest.approx(
            {"step_low_ns": 45 * MS, "step_ns": 54 * MS}
        )


def test_a_step_with_a_stall_in_it_is_timed_again_beside_a_loaders_change(tmp_path):
    """The first 3 s alone hold 120 steps of 25 ms and a stall of 0.6 s, which makes them a fifth too long."""
    streak, stalls = [0], [600]

    def step_ms(made, n):
        streak[0] = (streak[0] + 1) * (len(made) == 2)
        return 100 / 2 ** len(made) + (stalls.pop() if streak[0] == 60 and stalls else 0)

    searched(Program(step_ms, ["MoreWorkers", "FusedOptimiser"]), path=tmp_path / "trials.json")
    assert not stalls
    step_ns = value(analyze("trials.json"), "SELECT step_ns FROM tuned WHERE choice = 'same_numbers'")
    assert step_ns == pytest.approx((25 + 600 / (120 + 100)) * 1e6, rel=0.005)  # 100 steps of 30 ms fill 3 s


def test_a_damaged_record_is_refused(tmp_path):
    (tmp_path / "trials.json").write_text('{"kpipe_trials":1,' + json.dumps({"trials": [{}]})[1:])
    assert "this record of trials is damaged" in cli("analyze", "trials.json", status=1).stderr
