"""Writes logs of a host's sampled stacks, and a program that goes with them."""

import json
from pathlib import Path

from traces import EPOCH, MS, US, S, Trace

ADD = "void at::native::vectorized_elementwise_kernel<4, add>(int)"
PRODUCT = "ampere_sgemm_128x64_tn"


class Samples:
    """One process's lines of a log of samples. A frame is a line of train.py, or a package's file and function."""

    def __init__(self, **fields):
        empty = {key: [] for key in ("frames", "stacks", "samples", "collections")}
        self.line = {"kpipe_samples": 1, "pid": 1, "stream": "1-0", "own_ns": 0, "cpu_ns": 0} | empty | fields

    def add(self, start, end, *stack, tid=1):
        frames = self.line["frames"]
        self.line["stacks"].append(list(range(len(frames), len(frames) + len(stack))))
        frames += [["line", "train.py", f"f{f}", f] if isinstance(f, int) else ["plumbing", *f, 1] for f in stack]
        self.line["samples"].append([tid, EPOCH + start, EPOCH + end, len(self.line["stacks"]) - 1])


def written(*processes):
    Path("samples.jsonl").write_text("".join(json.dumps(each.line) + "\n" for each in processes))
    return "samples.jsonl"


def serial(host_work, kernel=PRODUCT, **fields):
    """Twenty steps in which the host works at each stack for so many ms, and then waits for 10 ms of kernels."""
    trace, samples, now = Trace(), Samples(**fields), S
    for _ in range(20):
        began = now
        for stack, ms in host_work.items():
            samples.add(now, now := now + ms * MS, *stack)
        trace.copy(now, US, 1000)
        trace.kernel(ADD, now + US, US, call=now)
        end = trace.kernel(kernel, now + 2 * US, 10 * MS - 2 * US, call=now + 1)
        trace.call("cudaStreamSynchronize", now + 2, end)
        trace.range("step", began, end)
        samples.add(now, now := end, 99)
    return trace.write(), samples
