"""Advice fits the program: its framework, its GPU, its shapes and its waits. `whatif` says what it matched."""

import json

import pytest

import kpipe
from pytorch_traces import TorchTrace
from support import FIXTURES, RECORDINGS, analyze, cli, findings, mapping, needs_ncu, needs_reference, row, rows, value
from traces import MS, US, S, Trace, ncu_csv

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
SGEMM, PRODUCT = "ampere_sgemm_128x64_nn", "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
OF_FRAMEWORK = {"pytorch": ADD, "jax": "loop_add_fusion", "cupy": "cupy_add__float32_float32_float32", "cuda": "mine"}


def steps(body, count=12, trace=None):
    """`body` is given the trace, the time and the step's number, and returns when the step ends."""
    trace, now = trace or Trace(), S
    for number in range(count):
        began, now = now, body(trace, now, number)
        trace.range("step", began, now - 1)
    return trace


def waiting(*kernels, wait="cudaStreamSynchronize", host_ms=0):
    """Return a step that launches kernels of (name, ms), waits for them, and then works on the host."""

    def body(trace, now, number):
        end = now + 10 * US
        for place, (name, ms) in enumerate(kernels):
            end = trace.kernel(name, end, round(ms * MS), call=now + place * US)
        trace.call(wait, now + len(kernels) * US, end + 2 * US)
        return end + 10 * US + round(host_ms * MS)

    return body


def advice(run):
    return " ".join([*findings(run).values(), *mapping(run, "SELECT code, remedy FROM fixes").values()])


@pytest.mark.parametrize("call", ["cudaFree", "cuMemFree_v2", "cudaFreeHost", "cudaMalloc", "cudaHostAlloc"])
def test_every_call_that_synchronises_is_a_wait(call):
    run = analyze(steps(waiting(("mine", 10), wait=call)).write())
    assert kpipe.whatif(run, speedups={"mine": 2}).after_ns == pytest.approx(5 * MS, rel=0.02)


def test_polling_is_a_wait():
    def body(trace, now, number):
        end = trace.kernel("mine", now + 10 * US, 10 * MS, call=now)
        for poll in range(now + US, end + 20 * US, 20 * US):
            trace.call("cudaEventQuery", poll, poll + US)
        return end + 30 * US

    run = analyze(steps(body).write())
    assert kpipe.whatif(run, speedups={"mine": 2}).after_ns == pytest.approx(5 * MS, rel=0.02)


def test_a_free_is_named_as_the_wait():
    run = analyze(steps(waiting(("mine", 10), wait="cudaFree", host_ms=5)).write())
    assert "cudaMallocAsync" in value(run, "SELECT remedy FROM fixes WHERE code = 'remove_sync'")


@pytest.mark.parametrize(
    ("framework", "said"),
    {
        "pytorch": [".item()", "set_float32_matmul_precision"],
        "jax": ["block_until_ready", "jax_default_matmul_precision"],
        "cupy": [".get()", "CUPY_TF32"],
        "cuda": ["cudaMemcpy", "cublasSetMathMode"],
    }.items(),
)
def test_advice_is_in_the_words_of_the_framework(framework, said):
    run = analyze(steps(waiting((SGEMM, 8), (OF_FRAMEWORK[framework], 1), host_ms=4)).write())
    assert value(run, "SELECT framework FROM summary") == framework
    assert all(words in advice(run) for words in said)
    assert framework == "pytorch" or not any(word in advice(run) for word in ("torch", ".item()", "DataLoader"))


@pytest.mark.parametrize(("name", "capability", "said"), [("Tesla T4", (7, 5), "float16"), ("GTX 1660", (7, 5), None)])
def test_an_older_gpu_is_not_told_of_tf32(name, capability, said):
    change = f"UPDATE TARGET_INFO_GPU SET name = '{name}', (computeMajor, computeMinor) = {capability}"
    run = analyze(steps(waiting((SGEMM, 8), (ADD, 1))).write("trace.sqlite", change))
    assert not any(word in advice(run) for word in ("TF32", "matmul_precision", "bfloat16"))
    assert said in advice(run) if said else "tensor cores" not in advice(run)
    assert "a GPU with TF32" in cli("whatif", run.path, "--fix=tensor_cores", status=1).stderr


def test_tf32_is_not_advised_where_it_is_allowed_already():
    tf32 = "sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32_execute_kernel__5x_cublas"
    run = analyze(steps(waiting((SGEMM, 8), (tf32, 2), (ADD, 1))).write())
    assert "matmul_precision" not in advice(run)
    assert "multiples of 8" in findings(run)["gemm_off_tensor_cores"]


@pytest.mark.parametrize(
    "cell", ["void elemWiseRNNcell<float, float>(int)", "void RNN_blockPersist_fp_GRU<float>(int)"]
)
def test_a_recurrent_layer_has_its_own_tf32_and_no_bf16(cell):
    """cuDNN allows TF32 by default, and autocast gives its recurrent layers fp16."""
    tf32 = "sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32_execute_kernel__5x_cublas"
    run = analyze(steps(waiting((SGEMM, 8), (tf32, 2), (cell, 1), (ADD, 1))).write())
    remedies = mapping(run, "SELECT code, remedy FROM fixes")
    assert "matmul_precision" in remedies["tensor_cores"] and "multiples of 8" not in advice(run)
    assert "torch.float16), with a GradScaler" in remedies["mixed_precision"]


def test_tf32_cannot_beat_the_bandwidth():
    """The product moves 6 GB, which takes 6 ms whatever multiplies it."""
    counters = ncu_csv([(SGEMM, 8 * MS, 10**11, 6 * 10**9)])
    run = analyze(steps(waiting((SGEMM, 8))).write(), counters)
    assert kpipe.whatif(run, fixes="tensor_cores").after_ns == pytest.approx(6 * MS, rel=0.01)


@pytest.mark.parametrize(("norm", "is_advised"), [("batch_norm_collect_statistics", True), ("GroupNorm", False)])
def test_channels_last_is_not_advised_around_a_norm_that_lacks_it(norm, is_advised):
    convolution = "sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwckrsc_nhwc", 10
    kernels = (
        ("void cudnn::ops::nchwToNhwcKernel<float>(int)", 4),
        convolution,
        (f"void at::native::{norm}_kernel()", 3),
    )
    run = analyze(steps(waiting(*kernels)).write())
    assert bool(rows(run, "FROM fixes WHERE code = 'channels_last'")) == is_advised


def test_a_convolution_of_one_dimension_has_no_channels_last():
    trace = TorchTrace()
    for start in range(0, 50_000, 10_000):
        trace.span("user_annotation", f"ProfilerStep#{start}", start, 9990)
        trace.operator("aten::cudnn_convolution", start + 1, 8000, [[8, 64, 4000], [64, 64, 3]])
        trace.launch("void cudnn::ops::nchwToNhwcKernel<float>(int)", start + 2, 3000)
        trace.launch("sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwckrsc_nhwc", start + 3002, 6990)
    assert "images or volumes" in cli("whatif", analyze(trace.write()).path, "--fix=channels_last", status=1).stderr


def launch_bound(grid=lambda number: 1000, wait_every=None):
    """Return a step of 200 kernels of 2 µs, which the host launches every 30 µs."""

    def body(trace, now, number):
        for place in range(200):
            trace.kernel(f"k{place % 20}", now + 10 * US, 2 * US, grid(number), call=now, call_ns=5 * US)
            if wait_every and place % wait_every == wait_every - 1:
                trace.call("cudaStreamSynchronize", now + 6 * US, now + 13 * US)
            now += 30 * US
        return now

    return body


def test_a_graph_needs_steady_shapes():
    title = "SELECT title FROM fixes WHERE code = 'cuda_graphs'"
    assert value(analyze(steps(launch_bound()).write(), output="steady"), title) == "Replay the step as a CUDA graph"
    run = analyze(steps(launch_bound(grid=lambda number: 1000 + number // 4)).write())
    assert rows(run, title) == []
    assert "the same shapes" in cli("whatif", run.path, "--fix=cuda_graphs", status=1).stderr
    assert "graphs can hold 0" in " ".join(kpipe.whatif(run, graphs=True).notes)


def test_a_kernel_that_runs_now_and_then_is_no_varying_shape():
    def body(trace, now, number):
        now = launch_bound()(trace, now, number)
        if number % 3 == 0:
            trace.kernel("for_the_log", now, US)
        return now + 2 * US

    assert "graphs can hold" not in " ".join(kpipe.whatif(analyze(steps(body, 30).write()), graphs=True).notes)


def test_a_graph_holds_only_the_parts_between_waits():
    fix = row(analyze(steps(launch_bound(wait_every=20)).write()), "FROM fixes WHERE code = 'cuda_graphs'")
    assert "between the waits" in fix["title"]
    assert "waits 10 times" in fix["remedy"]
    assert fix["after_ns"] > 200 * 2 * US + 10 * 10 * US  # the kernels, and the host's work after each wait
    everywhere = analyze(steps(launch_bound(wait_every=1)).write(), output="everywhere")
    assert rows(everywhere, "FROM fixes WHERE code = 'cuda_graphs'") == []


def test_overlap_leaves_the_collectives_their_own_time():
    run = analyze(steps(waiting((PRODUCT, 10), (ALL_REDUCE, 30))).write())
    found = kpipe.whatif(run, fixes="overlap_communication")
    assert 30 * MS <= found.after_low_ns <= found.after_ns < 36 * MS


def test_a_program_that_overlaps_already_is_not_told_to():
    def body(trace, now, number):
        trace.kernel(PRODUCT, now + 10 * US, 10 * MS, call=now)
        end = trace.kernel(ALL_REDUCE, now + 4 * MS, 30 * MS, call=now + 4 * MS - 9 * US, stream=20)
        trace.call("cudaDeviceSynchronize", now + 4 * MS, end + US)
        return end + 10 * US

    run = analyze(steps(body).write())
    assert rows(run, "FROM fixes WHERE code = 'overlap_communication'") == []
    assert "Send less" in findings(run)["exposed_communication"]


def test_pinning_on_a_gh200_goes_at_its_own_link():
    def body(trace, now, number):
        end = trace.copy(now + 10 * US, 40 * MS, 360 * 10**6, pageable=True, call=now, call_ns=40 * MS + 11 * US)
        return trace.kernel("mine", end + 20 * US, MS, call=end + 15 * US) + US

    run = analyze(steps(body).write("trace.sqlite", "UPDATE TARGET_INFO_GPU SET name = 'NVIDIA GH200 480GB'"))
    assert kpipe.whatif(run, fixes="pin_memory").after_ns == pytest.approx(2 * MS, rel=0.05)  # 80% of 450 GB/s


def test_a_phase_can_be_made_faster_and_whatif_says_what_it_matched(analysed):
    run = analysed("gpt2.sqlite.gz")
    backward_ns = value(run, "SELECT step_busy_ns FROM phases WHERE path = 'step/backward'")
    found = json.loads(cli("whatif", run.path, "--speedup=backward=2", "--format=json").stdout)
    assert found["before_ns"] - found["after_ns"] == pytest.approx(backward_ns / 2, rel=0.03)
    assert found["after_ns"] / found["before_ns"] == pytest.approx(0.72, abs=0.02)
    assert "--speedup backward matched the phase" in cli("whatif", run.path, "--speedup=backward=2").stdout
    assert "kernels by name" in kpipe.whatif(run, speedups={"nvjet": 2}).matched["--speedup nvjet"]


def test_whatif_takes_every_name_on_the_screen(analysed):
    run = analysed("gpt2.sqlite.gz", "gpt2.pt.trace.json.gz")
    names = rows(
        run,
        "(SELECT name FROM phases WHERE step_busy_ns > 0) UNION (SELECT name FROM step_classes)"
        " UNION (SELECT label FROM kernels ORDER BY step_ns DESC NULLS LAST LIMIT 2) UNION VALUES ('Conv1D'), ('gemm')",
    )
    for each in names:
        found = kpipe.whatif(run, speedups={each["name"]: 2})
        assert found.after_ns < found.before_ns, each


def test_a_trace_of_another_program_lends_no_line(analysed):
    run = analysed("train.sqlite.gz", "gpt2.pt.trace.json.gz")
    assert "names_unmatched" in findings(run)
    assert (
        rows(run, "FROM launches WHERE coalesce(location, model_location) IS NOT NULL OR module_id IS NOT NULL") == []
    )


def test_cupy_fuses_an_expression_at_a_time():
    """Each a * x + y then takes 1.1 times its longer kernel."""
    multiply, add = "cupy_multiply__float64_float64_float64", "cupy_add__float64_float64_float64"
    run = analyze(steps(waiting(("mine", 5), *[(multiply, 1), (add, 2)] * 2)).write())
    fix = row(run, "FROM fixes WHERE code = 'fuse'")
    assert "cupy.fuse" in fix["remedy"]
    assert fix["saved_ns"] == pytest.approx(2 * (3 - 2.2) * MS, rel=0.02)


@needs_ncu
@needs_reference
def test_conjugate_gradients_in_cupy():
    """The times are those of the program with each change really made."""
    run = analyze(*RECORDINGS.glob("jobs/cg.*"))
    assert kpipe.whatif(run, fixes="fuse").after_ns == pytest.approx(1.36 * MS, rel=0.1)
    assert kpipe.whatif(run, fixes=["fuse", "kernel"]).after_ns == pytest.approx(0.89 * MS, rel=0.1)
    assert "kpipe capture --kernel laplace" in value(run, "SELECT remedy FROM fixes WHERE code = 'kernel'")


def test_joules_after_a_change_have_an_interval():
    run = analyze(FIXTURES / "gpt2.sqlite.gz", FIXTURES / "gpt2.power.csv.gz")
    found, fix = kpipe.whatif(run, fixes="fuse"), row(run, "FROM fixes WHERE code = 'fuse'")
    assert found.after_low_j < 13.1 < found.after_high_j < found.before_j  # measured with its blocks compiled
    assert fix["saved_low_j"] == pytest.approx(found.before_j - found.after_high_j)


@pytest.mark.parametrize(
    ("library", "said"),
    [("transformers/trainer.py", "logging_nan_inf_filter=False"), ("timm/utils.py", "every few steps")],
)
def test_a_trainers_own_wait_has_its_setting(library, said):
    def body(trace, now, number):
        trace.launch(PRODUCT, now + 10, 10_000)
        trace.span("cuda_runtime", "cudaStreamSynchronize", now + 20, 10_000, correlation=10**6 + number)
        for name in "kpipe::line train.py:6", f"kpipe::library {library}:7":
            trace.span("user_annotation", name, now + 5, 10_020)
        trace.span("user_annotation", f"ProfilerStep#{number}", now, 19_999)

    named, trace = TorchTrace(kpipe={"recorded_steps": 2}), steps(waiting((PRODUCT, 10), host_ms=10))
    for number in range(2):
        body(named, 20_000 * number, number)
    assert said in value(analyze(trace.write(), named.write()), "SELECT remedy FROM fixes WHERE code = 'remove_sync'")
