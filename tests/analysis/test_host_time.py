"""The host's time by operator and line, the fixes that name its causes, and the plan."""

import json
import re

import pytest

import kpipe
from host_samples import ADD, PRODUCT, Samples, serial, written
from pytorch_traces import AUTOGRAD, TorchTrace
from support import RECORDINGS, analyze, cli, mapping, needs_reference, row, rows, value
from traces import EPOCH, MS, US, S, Trace

LOADER = [("torch/utils/data/dataloader.py", "__next__")]
WAIT_FOR_LOADER = [("torch/utils/data/dataloader.py", "_get_data"), *LOADER]
FETCH = [("torch/utils/data/_utils/fetch.py", "fetch"), ("torch/utils/data/_utils/worker.py", "_worker_loop")]
AT_ITS_BEST = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT"  # a product that no fix makes faster


def test_sampled_work_has_its_line_its_cause_and_its_fix():
    trace, samples = serial({(5, 20): 12, (("logging/__init__.py", "emit"), 21): 6})
    run = analyze(trace, written(samples))
    found = mapping(
        run, "SELECT location, cause, callers, step_ns / 1e6, exposed_ns / 1e6 FROM host_time WHERE step_ns > 1e6"
    )
    assert found == {
        "train.py:5": (None, "train.py:20", pytest.approx(12), pytest.approx(12)),
        "train.py:21": ("logging", None, pytest.approx(6), pytest.approx(6)),
        "train.py:99": ("waiting_for_gpu", None, pytest.approx(10, abs=0.05), 0),
    }
    assert mapping(run, "SELECT location, title, saved_ns / 1e6 FROM fixes WHERE code = 'host_work'") == {
        "train.py:5": ("Move the host's work in f5() out of the step", pytest.approx(0.9 * 12, rel=0.01)),
        "train.py:21": ("Log less often", pytest.approx(0.9 * 6, rel=0.01)),
    }
    assert kpipe.whatif(run, fixes="host_work").after_ns == pytest.approx(11.8 * MS, rel=0.01)
    assert rows(run, "SELECT DISTINCT cause, host_location FROM idle") == [
        {"cause": "host", "host_location": "train.py:5"}
    ]
    outer = json.loads(cli("sql", run.path, "--recipe", "host_by_outer_line", "--format=json").stdout)[0]
    assert (outer["line"], outer["step_ms"]) == ("train.py:20", pytest.approx(12))
    assert "f5()" in cli("show", run.path).stdout.partition("The host in one step")[2]


def test_garbage_collection_is_cut_out_of_the_line_that_it_strikes():
    starts = [EPOCH + S + step * 22 * MS for step in range(20)]
    trace, samples = serial({(5,): 12}, collections=[[start + MS, start + 9 * MS] for start in starts])
    run = analyze(trace, written(samples))
    times = mapping(run, "SELECT cause, step_ns / 1e6 FROM host_time WHERE location = 'train.py:5'")
    assert times == pytest.approx({"garbage_collection": 8, None: 4})
    assert "gc.freeze()" in value(run, "SELECT remedy FROM fixes WHERE code = 'host_work' ORDER BY position LIMIT 1")


def test_the_hooks_marks_correct_the_wall_clock():
    """The wall clock is 8 ms behind, which would put most of the host's work where the GPU is busy."""
    marks = [S + step * 22 * MS for step in range(20)]
    _, samples = serial({(5,): 12}, marks=[["kpipe::mark step", EPOCH + time - 8 * MS] for time in marks])
    for sample in samples.line["samples"]:
        sample[1:3] = sample[1] - 8 * MS, sample[2] - 8 * MS
    trace = Trace()
    for time in marks:
        trace.mark("kpipe::mark step", time)
        trace.range("step", time, trace.kernel(PRODUCT, time + 12 * MS, 10 * MS))
    run = analyze(trace.write(), written(samples))
    assert value(run, "SELECT exposed_ns FROM host_time WHERE location = 'train.py:5'") == pytest.approx(
        12 * MS, rel=0.01
    )


def test_the_hooks_own_work_between_two_steps_is_in_neither():
    """It saves the names for 3 s after the fifth step. The sample that follows gives all that time to line 5."""
    trace, samples, now = Trace(), Samples(), S
    trace.mark("kpipe::mark slowed", now + 4 * 22 * MS)
    for step in range(20):
        began, now = now, now + 3 * S * (step == 5)
        if step == 5:
            trace.mark("kpipe::mark resumed", now)
        samples.add(began, now + 12 * MS, 5)
        trace.range("step", now, end := trace.kernel(PRODUCT, now + 12 * MS, 10 * MS))
        samples.add(now + 12 * MS, now := end, 99)
    run = analyze(trace.write(), written(samples))
    assert value(run, "SELECT step_ns FROM host_time WHERE location = 'train.py:5'") == pytest.approx(12 * MS, rel=0.02)


def test_each_line_of_a_library_has_its_own_fix():
    trace, samples = serial({(("trainer.py", "a"), 20): 12, (("peft.py", "b"), 20): 6})
    for frame in samples.line["frames"]:
        frame[0] = frame[0].replace("plumbing", "library")
    run = analyze(trace, written(samples))
    assert mapping(run, "SELECT model_location, saved_ns / 1e6 FROM fixes WHERE code = 'host_work'") == pytest.approx(
        {"trainer.py:1": 0.9 * 12, "peft.py:1": 0.9 * 6}, rel=0.01
    )


def with_workers(idle_cores):
    """Two workers take 80 ms of CPU time for a batch, so a step of 10 ms waits for 30."""
    trace, samples = serial({(*WAIT_FOR_LOADER, 20): 30}, AT_ITS_BEST, cores=32, idle_cores=idle_cores)
    workers = [Samples(stream=f"{pid}-0", workers=2, cpu_ns=800 * MS) for pid in (2, 3)]
    for pid, worker in enumerate(workers, 2):
        worker.add(S, S + 800 * MS, 7, *FETCH, 20, tid=pid)
    return analyze(trace, written(samples, *workers))


def test_a_measured_loader_is_told_how_many_workers_keep_up():
    run = with_workers(idle_cores=29)
    loader = row(run, "SELECT workers, wait_ns / 1e6, work_ns / 1e6, cpu_ns / 1e6, location FROM loaders")
    assert list(loader.values()) == [2, pytest.approx(30), pytest.approx(80), pytest.approx(80), "train.py:7"]
    fix = row(run, "FROM plan WHERE position = 1")
    assert "num_workers=10" in fix["remedy"]  # eight just keep up
    assert (fix["location"], fix["after_ns"]) == ("train.py:20", pytest.approx(10 * MS, rel=0.03))


def test_a_loader_cannot_go_faster_than_its_cores():
    """Its two cores and two idle ones make a batch in 20 ms."""
    fix = row(with_workers(idle_cores=2), "FROM plan WHERE position = 1")
    assert "no number of workers keeps up" in fix["remedy"]
    assert (fix["next_limit"], fix["after_ns"]) == ("loader", pytest.approx(20 * MS, rel=0.12))


def test_loading_in_the_main_process_gets_workers():
    trace, samples = serial({(7, *LOADER, 20): 30}, AT_ITS_BEST, cores=16, idle_cores=14)
    assert "num_workers=4" in value(analyze(trace, written(samples)), "SELECT remedy FROM plan WHERE position = 1")


def test_a_loader_that_keeps_up_today_limits_the_other_fixes():
    """Two workers take 40 ms for a batch. The step has 18 ms at line 5, and 10 ms of kernels."""
    trace, samples = serial({(5,): 18}, AT_ITS_BEST, cores=32, idle_cores=29)
    workers = [Samples(stream=f"{pid}-0", workers=2, cpu_ns=400 * MS) for pid in (2, 3)]
    for pid, worker in enumerate(workers, 2):
        for step in range(20):
            worker.add(S + step * 28 * MS, S + (step * 28 + 20) * MS, 7, *FETCH, 20, tid=pid)
    run = analyze(trace, written(samples, *workers))
    plan = rows(run, "FROM plan")
    assert (plan[0]["next_limit"], plan[0]["after_ns"]) == ("loader", pytest.approx(20 * MS, rel=0.02))
    assert plan[-1]["after_ns"] == pytest.approx(10 * MS, rel=0.02)
    assert "num_workers=5" in plan[1]["remedy"]  # four just keep up with the kernels


def test_the_plan_names_the_workers_for_the_step_at_its_end():
    """Loading takes 30 ms. Two workers keep up with the other 28 ms, and four with the 11.8 that are left."""
    trace, samples = serial({(7, *LOADER, 20): 30, (5,): 18}, AT_ITS_BEST, cores=16, idle_cores=14)
    run = analyze(trace, written(samples))
    assert "num_workers=2" in value(run, "SELECT remedy FROM fixes WHERE position = 1")
    assert "num_workers=4" in value(run, "SELECT remedy FROM plan WHERE position = 1")


def test_a_pause_that_strikes_another_line_in_each_step_is_no_lines_fix():
    trace, samples, now = Trace(), Samples(), S
    for step in range(100):
        samples.add(began := now, now := now + 10 * MS, 100 + step)
        trace.range("step", began, end := trace.kernel(PRODUCT, now, 10 * MS))
        trace.call("cudaStreamSynchronize", now + 2, end)
        samples.add(now, now := end, 99)
    assert not rows(
        analyze(trace.write(), written(samples)), "FROM plan WHERE location IS NOT NULL AND code = 'host_work'"
    )


def test_recompiling_is_told_who_and_why():
    reason = "tensor 'x' size mismatch at index 1. expected 64, actual 72"
    compiling = ("torch/_dynamo/convert_frame.py", "_compile"), 20
    trace, samples = serial({compiling: 200}, recompiles=[["forward", "model.py:8", reason]])
    fix = row(analyze(trace, written(samples)), "FROM plan WHERE position = 1")
    assert (fix["code"], fix["location"]) == ("recompiles", "train.py:20")
    assert "forward() at model.py:8" in fix["remedy"] and reason in fix["remedy"]
    assert fix["after_ns"] == pytest.approx(10 * MS, rel=0.06)


def test_compiling_a_backward_pass_is_compiling():
    backward = ("torch/_inductor/compile_fx.py", "bw_compiler"), ("torch/autograd/__init__.py", "backward"), 21
    trace, samples = serial({backward: 200})
    fix = row(analyze(trace, written(samples)), "FROM plan WHERE position = 1")
    assert (fix["code"], fix["location"]) == ("recompiles", "train.py:21")


@pytest.mark.parametrize(("function", "cause"), [("run_graph", None), ("_record", "compiling")])
def test_replaying_a_compiled_graph_is_not_compiling_and_recording_it_is(function, cause):
    stack = ("torch/_inductor/cudagraph_trees.py", function), ("torch/_inductor/compile_fx.py", "run"), 21
    trace, samples = serial({stack: 5})
    assert (
        value(analyze(trace, written(samples)), "SELECT cause FROM host_time WHERE location = 'train.py:21'") == cause
    )


def test_the_kernels_that_a_compiler_tries_go_with_the_compiling():
    """It compiles for 100 ms, and then tries ten kernels of 2 ms. The step's own work takes 10 ms."""
    trace, samples, now = Trace(), Samples(), S
    for _ in range(20):
        began, now = now, now + 100 * MS
        for _ in range(10):
            trace.call("cudaDeviceSynchronize", now + US, now := trace.kernel(ADD, now, 2 * MS, call=now))
        samples.add(began, now, ("triton/runtime/autotuner.py", "_bench"), 20)
        end = trace.kernel(PRODUCT, now + 2 * US, 10 * MS, call=now + US)
        trace.call("cudaStreamSynchronize", now + 2 * US, end)
        trace.range("step", began, end)
        samples.add(now, now := end, 99)
    fix = row(analyze(trace.write(), written(samples)), "FROM plan WHERE position = 1")
    assert (fix["code"], fix["after_ns"]) == ("recompiles", pytest.approx(10 * MS, rel=0.08))


def test_the_longest_compile_goes_too_though_its_step_is_not_simulated():
    """Only three steps are simulated, as each has 4,000 kernels. Those take 40 ms, after some 2 s of compiling."""
    trace, samples, now = Trace(), Samples(), S
    for compiling_ms in 2000, 2000, 2000, 2000, 2000, 2600:
        began = now
        samples.add(now, now := now + compiling_ms * MS, ("torch/_dynamo/convert_frame.py", "_compile"), 20)
        for launch in range(4000):
            end = trace.kernel(ADD, now + (launch + 1) * 10 * US, 10 * US, call=now + launch * 8 * US)
        trace.call("cudaStreamSynchronize", now + 32 * MS, end)
        trace.range("step", began, end)
        samples.add(now, now := end, 99)
    fix = row(analyze(trace.write(), written(samples)), "FROM plan WHERE position = 1")
    assert (fix["code"], fix["after_ns"]) == ("recompiles", pytest.approx(40 * MS, rel=0.2))


def test_each_class_of_steps_has_its_lines_on_the_screen():
    """main() at line 90 runs a loop. Its rollouts are at lines 11 to 14, and its updates at 21 to 25."""
    trace, samples, now = Trace(), Samples(), S
    for kernel, lines in 8 * [*4 * [(ADD, (11, 12, 14))], *3 * [(PRODUCT, (21, 25))]]:
        began = now
        for line in lines:
            samples.add(now, now := now + 3 * MS, 5, line, 90)
        trace.range("step", began, trace.kernel(kernel, now - 20 * US, 10 * US))
    screen = cli("show", analyze(trace.write(), written(samples)).path).stdout
    assert re.findall(r"train.py:\d+-\d+", screen) == ["train.py:11-14", "train.py:21-25"]


def test_the_plan_shows_a_win_that_hides_behind_the_loader():
    """A batch comes every 40 ms, whatever the GPU does with its 20 ms of fp32 products."""
    trace, samples = Trace(), Samples(cores=32, idle_cores=28)
    worker = Samples(stream="2-0", workers=1, cpu_ns=800 * MS)
    worker.add(S, S + 800 * MS, 7, *FETCH, tid=2)
    for start in range(S, S + 800 * MS, 40 * MS):
        samples.add(start, start + 40 * MS, *WAIT_FOR_LOADER, 20)
        trace.copy(start, US, 1000)
        trace.kernel(ADD, start + US, US, call=start + 1)
        trace.kernel(PRODUCT, start + 2 * US, 20 * MS, call=start + 2)
        trace.range("step", start, start + 3)
    run = analyze(trace.write(), written(samples, worker))
    assert mapping(run, "SELECT position, code FROM fixes") == {1: "host_work"}
    first, second, *_ = rows(run, "FROM plan")
    assert first["after_ns"] == pytest.approx(20 * MS, rel=0.02)
    assert second["code"] in ("mixed_precision", "tensor_cores") and second["after_ns"] < 10 * MS
    assert "The plan, as predicted for a step: 40.0 ms → " in cli("show", run.path).stdout


def test_a_pytorch_trace_gives_each_operators_own_time_on_both_threads():
    trace = TorchTrace()
    for start in range(0, 50_000, 10_000):
        trace.span("user_annotation", f"ProfilerStep#{start}", start, 9999)
        trace.operator("aten::linear", start, 3000).operator("aten::addmm", start + 500, 2000).launch(
            ADD, start + 2400, 50
        )
        trace.operator("autograd::engine::evaluate_function: MmBackward0", start + 4000, 5000, tid=AUTOGRAD)
        trace.operator("aten::mm", start + 4000, 5000, tid=AUTOGRAD).launch(ADD, start + 8900, 50, tid=AUTOGRAD)
    own = mapping(
        analyze(trace.write()), "SELECT operator, tid, step_ns / 1e6 FROM host_time WHERE operator IS NOT NULL"
    )
    assert own == {
        "aten::linear": (10, pytest.approx(1, abs=0.02)),
        "aten::addmm": (10, pytest.approx(2, abs=0.02)),
        "aten::mm": (AUTOGRAD, pytest.approx(5, abs=0.02)),
    }


def convolving(trials, compiling_ns=0):
    """Each step has a new shape, and a convolution of 2 ms.

    Each trial takes 3 ms and ends with a change of layout, for which the host waits.
    """
    trace, now = Trace(), S
    for step in range(20):
        began, now = now, trace.kernel(ADD, now, MS) + compiling_ns
        for _ in range(trials):
            end = trace.kernel("sm90_xmma_fprop_implicit_gemm_cudnn", now + 10 * US, 3 * MS, grid=100 + step)
            end = trace.kernel("cudnn::nhwcToNchwKernel", end, 10 * US, call=now + 11 * US)
            trace.call("cudaEventSynchronize", now + 12 * US, now := end)
        now = trace.kernel("sm90_xmma_fprop_implicit_gemm_cudnn", now + 10 * US, 2 * MS, grid=100 + step)
        trace.range("step", began, now := trace.kernel(ADD, now, MS))
    return analyze(trace.write(), output=f"with{trials}")


def test_cudnns_benchmark_is_named_only_where_it_searches_again():
    fix = row(convolving(trials=6), "FROM plan WHERE position = 1")
    assert fix["code"] == "cudnn_benchmark"
    assert fix["after_low_ns"] < 4.1 * MS < fix["after_high_ns"] < 6 * MS
    assert not rows(convolving(trials=0), "FROM fixes WHERE code = 'cudnn_benchmark'")


def test_what_cudnns_search_compiles_goes_with_the_search():
    """The step's own kernels take 4 ms, and the one plan that is left under 1 ms."""
    fix = row(convolving(trials=6, compiling_ns=500 * MS), "FROM plan WHERE position = 1")
    assert fix["code"] == "cudnn_benchmark" and 4 * MS < fix["after_ns"] < 5 * MS


@pytest.mark.parametrize(("other", "needs_tag"), [(ADD, False), ("triton_poi_fused_add_0", True)])
def test_compiled_attention_needs_a_new_tag_for_the_compilers_cache(other, needs_tag):
    """The host stalls for 50 ms before cuDNN's attention in every step."""
    trace = Trace()
    for start in range(S, S + 20 * 60 * MS, 60 * MS):
        trace.kernel(other, start, MS)
        end = trace.kernel("cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16", start + 50 * MS, 10 * MS)
        trace.range("step", start - 10 * US, end - 10 * US)
    remedy = value(analyze(trace.write()), "SELECT remedy FROM fixes WHERE code = 'attention_backend'")
    assert ("cache_key_tag" in remedy) == needs_tag


def test_a_damaged_log_of_samples_gets_one_error():
    trace, samples = serial({(5,): 12})
    samples.line["stacks"].pop()
    assert "samples of a program's stacks are damaged" in cli("analyze", trace, written(samples), status=1).stderr


@needs_reference
def test_cudnns_attention_leads_in_generation(analysed):
    """With that backend off, a token took 28 ms by the program's own clock."""
    run = analysed(*sorted((RECORDINGS / "jobs").glob("gen.*")))
    assert value(run, "SELECT operator FROM host_time LIMIT 1") == "aten::_cudnn_attention_forward"
    fix = row(run, "FROM fixes WHERE position = 1")
    assert "enable_cudnn_sdp(False)" in fix["remedy"]
    assert fix["main_after_ns"] == pytest.approx(28 * MS, rel=0.25)
    assert "DataLoader" not in cli("show", run.path).stdout


@needs_reference
def test_the_profiler_costs_what_the_measured_step_shows(analysed):
    """The host limits this step, so the profiler's time on the host is all that a traced step takes longer."""
    run = analysed(*sorted((RECORDINGS / "jobs").glob("gen.*")))
    longer_ns = value(run, "SELECT step_ns - plain_step_ns FROM summary WHERE plain_step_method = 'measured'")
    own = "FROM host_time JOIN step_classes c USING (class_id) WHERE cause = 'profiler' AND c.name = 'decode'"
    assert value(run, f"SELECT host_time.step_ns {own}") == pytest.approx(longer_ns, rel=0.1)


@needs_reference
def test_the_fused_optimiser_wins_once_the_host_is_no_limit(analysed):
    """In another run of that model, which the GPU limited, it took 4.6 ms off a step."""
    run = analysed(*sorted((RECORDINGS / "jobs").glob("one_run.*")))
    gains = mapping(run, "SELECT code, lag(after_ns) OVER (ORDER BY position) - after_ns FROM plan")
    assert gains["fused_optimizer"] == pytest.approx(4.6 * MS, rel=0.1)
