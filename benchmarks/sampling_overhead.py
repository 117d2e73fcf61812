"""Measures what sampling stacks costs a loop of small PyTorch operators.

python benchmarks/sampling_overhead.py PYTHON   that Python must have PyTorch

Processes differ in speed, so one process takes turns with the usual period and with one that takes hardly any samples.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kpipe.capturing import pytorch_hooks
from kpipe.instrument.in_pytorch.plan import Plan

PROGRAM = """
import statistics, sys, time, torch
torch.set_num_threads(1)
model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 6)
optimiser, batch = torch.optim.SGD(model.parameters(), lr=0), torch.ones(1, 2, 8)
sampling = sys.modules["_kpipe_in_pytorch.sampling"]

def step_s(period_s):
    sampling.PERIOD_S = period_s
    for seconds in 0.1, 0.2:  # the first lets the period take effect
        began, steps = time.perf_counter(), 0
        while time.perf_counter() < began + seconds:
            model(batch).sum().backward()
            optimiser.step()
            steps += 1
    return (time.perf_counter() - began) / steps

usual_s = sampling.PERIOD_S
costs = [step_s(usual_s) / step_s(0.06) - 1 for _ in range(80)]
print(f"Sampling costs {statistics.median(costs):.1%} ± {statistics.stdev(costs) / len(costs) ** 0.5:.1%}")
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        environment = pytorch_hooks.install(Plan(folder, "run", [], samples=True), Path(folder), dict(os.environ))
        subprocess.run([sys.argv[1], "-c", PROGRAM], env=environment, check=True)
