"""Counts how often kpipe finds the steps of generated programs: `python benchmarks/generated_steps.py FIRST LAST`.

The arguments are seeds. tests/generated_programs.py has the programs and the judge.
"""

import importlib
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import kpipe

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
programs = importlib.import_module("generated_programs")


def judge(seed: int) -> str:
    program = programs.Generated(seed)
    with tempfile.TemporaryDirectory() as folder:
        run = kpipe.analyze(program.write(Path(folder, "trace.sqlite")), output=Path(folder, "run"), report=False)
        verdict = str(programs.verdict(program, run))
    if verdict == "none" and program.kind == "one pass":
        return "rightly none"
    if verdict != "right":
        print(seed, verdict, program)
    return verdict if verdict in ("right", "none") else "wrong"


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        print(dict(Counter(pool.map(judge, range(int(sys.argv[1]), int(sys.argv[2]) + 1)))))
