"""Memory's owners, what would fit, and the findings about it."""

import json
import os
import pickle
from pathlib import Path

import pytest

import kpipe
from pytorch_traces import AUTOGRAD, MAIN, TorchTrace
from snapshots import IN_MODULE, MB, Snapshot
from support import FIXTURES, PYTORCH, analyze, cli, findings, mapping, needs_nsys, needs_pytorch, row, rows, value
from traces import S, Trace, constant, power_log

BY_KIND = "SELECT kind, sum(bytes) / 1024 ^ 2 FROM memory_peak GROUP BY kind"


def test_a_real_snapshot_gives_what_pytorch_counted(analysed):
    run = analysed("qwen.memory.pickle.gz")
    assert row(run, "SELECT peak_memory_bytes, peak_reserved_bytes FROM summary") == pytest.approx(
        {"peak_memory_bytes": 8_212_978_176, "peak_reserved_bytes": 8_845_787_136}, rel=0.004
    )
    kinds = mapping(run, "SELECT kind, sum(bytes) FROM memory_peak GROUP BY kind")
    assert (kinds["parameters"], kinds["optimizer"]) == pytest.approx((945_174_016, 1_890_348_032), rel=1e-4)
    assert sum(kinds.values()) == value(run, "SELECT max(allocated_bytes) FROM memory")
    assert kpipe.whatif(run, batch_times=3).after_peak_bytes == pytest.approx(17_963_031_040, rel=0.005)
    # The gradients of the logits have no stack of their own.
    largest = "SELECT model_location FROM memory_peak WHERE kind = 'temporary' ORDER BY bytes DESC LIMIT 1"
    assert value(run, largest) == "transformers/loss/loss_utils.py:40"


def test_a_real_step_of_resnet50_gives_what_its_changes_then_took(analysed):
    """On 7 GB, a batch of 74 ran and one of 75 did not."""
    run = analysed("resnet50.pt.trace.json.gz", "resnet50.program.jsonl")
    assert kpipe.whatif(run, batch_times=3).after_peak_bytes == pytest.approx(4_566_804_480, rel=0.01)
    freed = value(run, "SELECT saved_bytes FROM checkpointing WHERE class_name = 'Bottleneck'")
    assert freed == pytest.approx(1_829_955_584 - 1_066_643_456, rel=0.03)
    assert 75 / 1.25 <= 16 * value(run, "SELECT fits_batch_times FROM memory_use") <= 74
    assert value(run, "SELECT sum(bytes) FROM memory_peak WHERE kind = 'parameters'") == pytest.approx(
        4 * 25_557_032, rel=1e-3
    )


@pytest.mark.parametrize("last_events", [None, 16], ids=["whole", "begun late"])
def test_each_kind_on_paper(last_events):
    run = analyze(Snapshot().train(4).write(last_events=last_events))
    assert mapping(run, BY_KIND) == {
        "parameters": 10,
        "optimizer": 20,
        "gradients": 10,
        "activations": 100,
        "temporary": 40,
    }
    assert value(run, "SELECT location FROM memory_peak WHERE kind = 'temporary'") == "train.py:5"
    found = json.loads(cli("whatif", "run", "--batch-times", 2.5, "--format", "json").stdout)
    assert (found["before_peak_bytes"], found["after_peak_bytes"]) == (180 * MB, (40 + 2.5 * 140) * MB)
    assert not findings(run)


def test_a_leak_has_its_line_and_its_size():
    found = findings(analyze(Snapshot().train(8, leak=3).write()))["memory_grows"]
    assert "grows by 3.15 MB in each step" in found and "made at train.py:9" in found


def test_logits_are_named():
    found = findings(analyze(Snapshot().train(2, logits=820).write()))["huge_temporary"]
    assert "logits take 82% of the peak of memory: 1 tensor of 860 MB, made at lib/loss.py:9, from train.py:7" in found


def test_fragmentation_and_retries_have_the_line_that_asks_for_segments():
    snapshot = Snapshot()
    for size in 1000, 1100, 1200:
        snapshot.event("segment_alloc", size, 4)
        snapshot.free(snapshot.allocate(size, 4))
    snapshot.event("segment_free", 1000, 4)
    snapshot.allocate(1, 5)
    snapshot.event("segment_free", 1100, ("torch/cuda/memory.py", 1, "empty_cache"), 6)
    snapshot.allocate(1, 7)
    found = findings(analyze(snapshot.write()))
    assert all(
        words in found["memory_fragmented"]
        for words in ("3.46 GB", "2.20 GB more", "train.py:4", "expandable_segments")
    )
    assert "ran out 1 time" in found["allocator_retries"]


def test_a_snapshot_that_ends_in_the_error_says_so_and_one_that_goes_on_does_not():
    snapshot = Snapshot().train(2)
    snapshot.allocate(500, 5, IN_MODULE, 6)
    snapshot.event("oom", 2048, 11)
    found = findings(analyze(snapshot.write()))["out_of_memory"]
    assert (
        "at train.py:11, asking for 2.15 GB" in found and "other tensors 524 MB, the optimiser's state 21.0 MB" in found
    )
    snapshot.allocate(1, 12)
    assert "out_of_memory" not in findings(analyze(snapshot.write("later.pickle"), output="later"))


def test_each_rank_has_its_own_snapshot_and_diff_gates_on_the_highest_peak():
    analyze(Snapshot().train(2).write("rank1.pickle"), Snapshot().train(2, logits=20).write("rank0.pickle"), output="b")
    assert mapping("b", "SELECT rank, peak_bytes / 1024 ^ 2 FROM memory_use") == {0: 200, 1: 180}
    analyze("rank1.pickle", output="a")
    assert "189 MB → 210 MB (+11.1%)" in cli("diff", "a", "b", "--fail-over-memory", "12%").stdout
    assert json.loads(cli("diff", "a", "b", "--format", "json", "--page", "diff.html").stdout)["total"] is None
    assert "rose by 11.1%" in cli("diff", "a", "b", "--fail-over-memory", "10%", status=3).stderr


def test_a_snapshot_beside_a_trace_is_its_ranks():
    run = analyze(FIXTURES / "known_basic.sqlite.gz", Snapshot().train(2).write())
    assert rows(run, "SELECT gpu, peak_memory_bytes FROM summary") == [{"gpu": 0, "peak_memory_bytes": 180 * MB}]


def test_a_trace_explains_what_was_there_before_it_as_one_block():
    trace = TorchTrace().span("python_function", "nn.Module: Linear_0", 10, 30).operator("aten::addmm", 11, 20)
    trace.operator("aten::empty", 12, 2).launch("gemm", 15, 5)
    for time, size, total in (13, 30, 130), (50, -20, 110):
        args = {
            "Device Type": 1,
            "Addr": time,
            "Bytes": size * MB,
            "Total Allocated": total * MB,
            "Total Reserved": 200 * MB,
        }
        trace.events.append({"ph": "i", "name": "[memory]", "pid": MAIN, "tid": MAIN, "ts": time, "args": args})
    run = analyze(trace.write())
    assert mapping(run, "SELECT operator, module_id, bytes / 1024 ^ 2 FROM memory_peak") == {
        None: (None, 100),
        "aten::addmm": (0, 30),
    }
    assert value(run, "SELECT peak_reserved_bytes FROM summary") == 200 * MB
    assert value(run, "SELECT retries FROM memory_use") is None


def test_checkpointing_frees_all_but_a_small_result_and_costs_the_forwards_kernels():
    """Like attention on a long sequence, four blocks keep 100 MiB and return 1. Their forward's kernel takes 30 µs."""
    trace, total = TorchTrace(), 0

    def allocate(time, address, size, thread=MAIN):
        nonlocal total
        total += size * MB
        args = {"Device Type": 1, "Addr": address, "Bytes": size * MB, "Total Allocated": total}
        trace.events.append({"ph": "i", "name": "[memory]", "pid": MAIN, "tid": thread, "ts": time, "args": args})

    for step in range(5):
        start = 1000 * step
        trace.span("user_annotation", f"ProfilerStep#{step}", start, 990)
        for block in range(4):
            forward, backward = start + 10 + 100 * block, start + 800 - 100 * block
            trace.span("user_annotation", f"kpipe::module Block layers.{block}", forward, 90)
            trace.operator("aten::gelu", forward + 1, 40).launch("gelu", forward + 20, 30)
            allocate(forward + 2, 2 * block + 1, 100)
            trace.operator("aten::sum", forward + 50, 10)
            allocate(forward + 51, 2 * block + 2, 1)
            trace.operator("autograd::engine::evaluate_function: GeluBackward0", backward, 90, tid=AUTOGRAD)
            trace.launch("gelu_backward", backward + 5, 60, tid=AUTOGRAD).arrow(forward + 1, backward)
            allocate(backward + 2, 99, 1, AUTOGRAD)  # the gradient
            allocate(backward + 80, 2 * block + 1, -100, AUTOGRAD)
            allocate(backward + 81, 2 * block + 2, -1, AUTOGRAD)
            allocate(backward + 82, 99, -1, AUTOGRAD)
    run = analyze(trace.write())
    found = row(run, "SELECT saved_bytes, step_cost_ns FROM checkpointing WHERE class_name = 'Block'")
    assert found == {"saved_bytes": 3 * 100 * MB, "step_cost_ns": 4 * 30_000}
    assert "for an estimated 120 µs more of kernels a step" in " ".join(cli("show", "run").stdout.split())


def test_another_program_has_the_drivers_figure():
    trace = Trace()
    trace.kernel("k", S, 2 * S)
    log = [*constant(300), *((time * S, "memory_used_bytes", time * 1e9) for time in (1, 2, 3))]
    run = analyze(trace.write(), power_log(log))
    assert value(run, "SELECT list(reserved_bytes) FROM memory") == [1e9, 2e9, 3e9]
    assert "up to 3.00 GB in use" in cli("show", "run").stdout
    assert "has no allocations" in cli("whatif", "run", "--batch-times", 2, status=1).stderr


class Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"segments": [Runs()]}), "could run code"),
        (pickle.dumps({"segments": [Path()]}), "could run code"),
        (pickle.dumps({"segments": [{"address": 1}] * 9})[:-9], "truncated or damaged"),
        (pickle.dumps({"weights": [1.5]}), "no memory snapshot"),
        (pickle.dumps({"segments": [], "device_traces": [[]]}), "has no allocation"),
        (pickle.dumps({"segments": [], "device_traces": [[{}] * 1000] * 10001}), "more than 10,000,000 events"),
        (pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc", "size": 2**70}]]}), "cannot be right"),
        (b"\x80\x04N" + b"r\xff\xff\xff\x7f.", "damaged|no memory snapshot"),
    ],
    ids=["call", "class", "cut", "other", "empty", "events", "number", "memo"],
)
def test_a_bad_pickle_is_refused_and_runs_nothing(content, cause):
    Path("bad.pickle").write_bytes(content)
    with pytest.raises(kpipe.KpipeError, match=cause):
        analyze("bad.pickle")
    assert sorted(os.listdir()) == ["bad.pickle"]  # noqa: PTH208


BLOCKS = """\
import torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(256, 1024, bias=False), torch.nn.Linear(1024, 256, bias=False)
    def forward(self, x):
        return self.down(self.up(x).tanh())
model = torch.nn.Sequential(*(Block() for _ in range(4)))
optimiser, kept = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.ones(2**24)
for step in range(4):
    x = torch.randn(8192, 256)
    optimiser.zero_grad()
    model(x).sum().backward()
    optimiser.step()
raise torch.OutOfMemoryError("Tried to allocate 2.00 GiB. Of that, 1.00 GiB is allocated by PyTorch, and")
"""


@pytest.mark.slow
@needs_pytorch
@pytest.mark.parametrize("nsys", [pytest.param(None, marks=needs_nsys), "/absent"], ids=["nsys", "pytorch"])
def test_a_capture_has_the_owners_and_the_error(nsys, monkeypatch, capfd):
    """A block keeps 32 MiB from tanh, and its input of 8 MiB. Backward makes two more of 32 in the last block."""
    if nsys:
        monkeypatch.setenv("KPIPE_NSYS", nsys)
    Path("train.py").write_text(BLOCKS)
    run = kpipe.capture([PYTORCH, "train.py"], output="run", counters=False, power=False, report=False)
    kinds = mapping(run, BY_KIND)
    assert (kinds["parameters"], kinds["optimizer"], kinds["activations"]) == pytest.approx((8, 8, 4 * 32 + 3 * 8))
    in_backward = rows(
        run, "SELECT module, bytes FROM memory_peak WHERE kind = 'temporary' AND bytes > 1e6 ORDER BY module"
    )
    assert in_backward == [{"module": "3", "bytes": 32 * MB}, {"module": "3.down", "bytes": 32 * MB}]
    assert value(run, "SELECT saved_bytes FROM checkpointing WHERE class_name = 'Block'") == pytest.approx(
        3 * 32 * MB, rel=0.1
    )
    assert "at train.py:15, asking for 2.15 GB" in findings(run)["out_of_memory"]
    assert "`kept` 67.1 MB" in findings(run)["out_of_memory"]
    assert "unknown size" not in capfd.readouterr().err
