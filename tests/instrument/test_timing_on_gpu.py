"""The in-process timers and `kpipe bench` on a real GPU, at its current power limit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import kpipe
from kpipe.launchers import tools
from support import cli, mapping, rows, value

pytestmark = pytest.mark.gpu

# Each defines f, which launches one kernel of some hundred microseconds.
PROGRAMS = {
    "torch": "import torch; x = torch.rand(2**27, device='cuda'); f = lambda: x.sin(); wait = torch.cuda.synchronize",
    "jax": "import jax; x = jax.numpy.ones(2**27); g = jax.jit(jax.numpy.sin); f = lambda: g(x)\n"
    "wait = lambda: f().block_until_ready()",
    "cupy": "import cupy; x = cupy.ones(2**27, 'f'); f = lambda: cupy.sin(x); wait = cupy.cuda.Device().synchronize",
}
MEASURE = """
import statistics, sys, kpipe
before = set(sys.modules)
print(*(statistics.median(kpipe.measure(f, mode=mode, iterations=20)()[1]) for mode in ("cupti", "events")))
assert not {"torch", "jax", "cupy", "triton"} & (set(sys.modules) - before)
"""
JAX_EVENTS = """
import jax, kpipe, numpy
x, sin, upload = jax.numpy.ones(2**27), jax.jit(jax.numpy.sin), numpy.ones(2**26, "f")
with_keys = jax.jit(lambda x: (jax.numpy.sin(x), jax.random.split(jax.random.key(0))))
for f in lambda: sin(x), lambda: with_keys(x), lambda: jax.device_put(upload):
    print(min(kpipe.measure(f, mode="events", iterations=30)()[1]))
"""
UNDER_A_PROFILER = """
import kpipe
try:
    kpipe.measure(f)()
except kpipe.KpipeError as error:
    print(error)
print("events", kpipe.measure(f, mode="events")()[1] > 0)
"""


@pytest.fixture(autouse=True)
def _leave_memory_for_others(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def torch():
    pytest.importorskip("cupti")
    return pytest.importorskip("torch")


@pytest.mark.parametrize("library", PROGRAMS)
def test_cupti_mode_agrees_with_nsys(library):
    pytest.importorskip("cupti")
    pytest.importorskip(library)
    printed = subprocess.check_output([sys.executable, "-c", PROGRAMS[library] + MEASURE], text=True)
    cupti_ms, events_ms = map(float, printed.split())
    loop = "\nfor _ in range(30): f(); wait()\n"
    options = ["-o", "run", "--no-counters", "--no-power", "--nsys-arg=--trace=cuda"]  # JAX's ranges break nsys 2025.3
    result = cli("capture", *options, sys.executable, "-c", PROGRAMS[library] + loop + UNDER_A_PROFILER)
    nsys_ms = value("run", "SELECT median_ns / 1e6 FROM kernels ORDER BY total_ns DESC LIMIT 1")
    print(f"{library}: cupti {cupti_ms:.4f} ms, nsys {nsys_ms:.4f} ms, events {events_ms:.4f} ms")
    assert nsys_ms > 0.1
    assert cupti_ms == pytest.approx(nsys_ms, rel=0.02)
    assert 0.98 * cupti_ms < events_ms < cupti_ms + 0.5
    assert "under nsys" in result.stdout
    assert "events True" in result.stdout


def test_no_timing_by_events_is_shorter_than_jaxs_work():
    pytest.importorskip("jax")
    printed = subprocess.check_output([sys.executable, "-c", JAX_EVENTS], text=True)
    kernel_ms, with_keys_ms, upload_ms = map(float, printed.split())
    assert min(kernel_ms, with_keys_ms) > 2**30 / 10e9  # it moves 1 GiB, and no GPU's memory does 10 TB/s
    assert upload_ms > 2**28 / 500e6  # nor does its link to the host do 500 GB/s


def test_under_ncu_the_error_names_the_other_mode():
    pytest.importorskip("cupy")
    command = ["--clock-control=none", "--kernel-name=none", sys.executable, "-c", PROGRAMS["cupy"] + UNDER_A_PROFILER]
    assert "under ncu, which holds CUPTI. Use mode='events'" in tools.find("ncu").run(*command).stdout


def test_events_include_the_gaps_between_small_kernels(torch):
    x = torch.zeros(16, device="cuda")

    def many():
        for _ in range(200):
            x.add_(1)
        return "result"

    result, launches = kpipe.measure(many, aggregate=False)()
    cupti_ms, events_ms = (kpipe.measure(many, mode=mode)()[1] for mode in ("cupti", "events"))
    print(f"200 small kernels: cupti {cupti_ms:.3f} ms, events {events_ms:.3f} ms")
    assert (result, len(launches)) == ("result", 200)
    assert "at::native::" in launches[0][0]
    assert events_ms > 1.5 * cupti_ms
    assert kpipe.measure(lambda: 1)() == (1, None)


def test_side_streams_and_graphs_are_waited_for(torch):
    x, side = torch.rand(2**27, device="cuda"), torch.cuda.Stream()
    expected = kpipe.measure(x.sin)()[1]

    def on_the_side():
        with torch.cuda.stream(side):
            x.sin()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.sin()
    assert min(kpipe.measure(on_the_side, mode="events", iterations=50)()[1]) > 0.95 * expected
    assert kpipe.measure(on_the_side)()[1] == pytest.approx(expected, rel=0.05)
    assert kpipe.measure(graph.replay)()[1] == pytest.approx(expected, rel=0.05)


def test_triton(torch):
    triton = pytest.importorskip("triton")
    global tl
    tl = triton.language

    @triton.jit
    def doubled(pointer):
        at = pointer + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(at, 2 * tl.load(at))

    x = torch.ones(2**20, device="cuda")
    assert [name for name, _ in kpipe.measure(lambda: doubled[(1024,)](x), aggregate=False)()[1]] == ["doubled"]


def test_an_exception_leaves_cupti_clean_and_calls_leak_nothing(torch):
    x, calls = torch.zeros(16, device="cuda"), iter([False, True])

    def fails_after_warming_up():
        x.sin()
        if next(calls):
            raise ZeroDivisionError

    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    with pytest.raises(ZeroDivisionError):
        kpipe.measure(fails_after_warming_up)()
    once = kpipe.measure(x.cos, aggregate=False)
    assert all(len(once()[1]) == 1 for _ in range(100))
    before = resident_bytes()
    assert all(len(once()[1]) == 1 for _ in range(1000))
    print(f"1,000 calls grew the process by {resident_bytes() - before:,} bytes")
    assert resident_bytes() - before < 2 << 20


def test_torch_profiler_is_refused_and_leaves_times_right(torch):
    x = torch.rand(2**27, device="cuda")
    expected = kpipe.measure(x.sin)()[1]
    with torch.profiler.profile(), pytest.raises(kpipe.KpipeError, match=r"torch\.profiler.*events"):
        x.sin()
        kpipe.measure(x.sin)()
    assert kpipe.measure(x.sin)()[1] == pytest.approx(expected, rel=0.03)


AROUND_PYTORCHS_PROFILER = """
import kpipe
before = kpipe.measure(f)()[1]
with torch.profiler.profile() as own:
    f(), wait()
    try:
        kpipe.measure(f)()
    except kpipe.KpipeError as error:
        print(error)
print(sum(each.device_time for each in own.events() if "sin_kernel" in each.name) / 1e3)
print(before, kpipe.measure(f)()[1], sep="\\n")
"""


def test_a_program_that_uses_torch_profiler_too_keeps_its_records_and_ends_well(torch):
    program = PROGRAMS["torch"] + AROUND_PYTORCHS_PROFILER
    refusal, *times = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert "torch.profiler" in refusal and "events" in refusal
    own_ms, before_ms, after_ms = map(float, times)
    assert [before_ms, after_ms] == pytest.approx([own_ms] * 2, rel=0.03)


def test_a_program_that_started_the_driver_before_pytorch_ends_well_after_its_profiler(torch):
    first = "import ctypes, sys, kpipe; ctypes.CDLL('libcuda.so.1').cuInit(0); sys.modules['cupti'] = None\n"
    program = first + PROGRAMS["torch"] + "\nprint(kpipe.measure(f)()[1])"
    spoiling_freed_memory = {"GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | spoiling_freed_memory, timeout=60
    )
    assert float(printed) > 2**30 / 10e9


def test_measure_energy_agrees_with_the_energy_counter(torch):
    import pynvml

    a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    found = kpipe.measure_energy(lambda: a @ a)
    pynvml.nvmlInit()
    gpu, readings = pynvml.nvmlDeviceGetHandleByUUID(found.gpus[0]), []
    for calls in 500, found.calls:
        for _ in range(calls):
            a @ a
        torch.cuda.synchronize()
        readings.append(pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3)
    print(found, f"the counter: {(readings[1] - readings[0]) / found.calls:.4f} J")
    assert found.energy_j == pytest.approx((readings[1] - readings[0]) / found.calls, rel=0.06)
    assert found.energy_low_j < found.energy_j < found.energy_high_j < 1.1 * found.energy_j


def test_bench_tells_compute_from_memory(torch):
    shapes = ["m=16,8192", "n=8192", "k=8192", "batch=32", "length=4096"]
    print(cli("bench", "-o", "run", "--measure-power", "--power-seconds=1.5", "--shapes", *shapes).stdout)
    assert [(each["operator"], each["bound"]) for each in rows("run", "FROM benchmarks")] == [
        ("gemm", "memory"),
        ("gemm", "compute"),
        ("attention_context", "compute"),
        ("attention_generation", "memory"),
    ]
    assert value("run", "SELECT bool_and(efficiency <= 1 AND power_w < 1.05 * power_limit_w) FROM benchmarks")


def test_bench_records_a_case_that_runs_out_of_memory(torch):
    cases = ["--ops", "gemm", "--dtypes", "tf32", "fp8", "int8", "--shapes", "m=2048,100000000", "n=4096"]
    print(cli("bench", "-o", "run", *cases).stdout)
    assert mapping("run", "SELECT status, count(*) FROM benchmarks GROUP BY 1") == {"ok": 3, "out_of_memory": 3}


def test_all_reduce_under_torchrun(torch):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", "--master-addr=127.0.0.1"]
    subprocess.run([*launcher, "-m", "kpipe", "bench", "-o", "run", "--ops", "all_reduce"], check=True)
    assert value("run", "SELECT count(*) FROM benchmarks WHERE latency_ns > 0") == 3
