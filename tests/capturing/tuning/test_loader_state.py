"""Workers get copies of a dataset, so they are not for one whose state changes during an epoch."""

import json
import subprocess
from pathlib import Path

import pytest

from support import OLD_PYTHON, PYTORCH, ROOT, needs_old_python, needs_pytorch

pytestmark = [pytest.mark.slow, needs_pytorch]
PROGRAM = """\
import functools, itertools, logging, random, tarfile, numpy, torch
seen, counted, weights = [0], 0, numpy.ones(40)
log = logging.getLogger("data")
log.addHandler(logging.FileHandler("log"))
@functools.lru_cache(None)
def decoded(index):
    return index
class Config:
    strength, missing = 1, float("nan")
class Data(torch.utils.data.Dataset):
    def __init__(self):
        self.numpy, self.old, self.python = numpy.random.default_rng(0), numpy.random.RandomState(0), random.Random(0)
        self.torch, self.numbers, self.config = torch.Generator(), itertools.count(), Config()
        self.file, self.archive, self.later = open(__file__, "rb"), tarfile.open("data.tar"), None
        self.cache, self.items, self.labels, self.epoch = {{}}, list(range(40)), torch.zeros(40), 0
        self.shared = torch.zeros(1).share_memory_()
    def __len__(self):
        return 40
    def __getitem__(self, index):
        global counted
        {reading}
        return index
class Order:
    generator = random.Random(0)
    def __iter__(self):
        return (self.generator.randrange(40) for _ in range(12))
def collate(items):
    {collating}
    return torch.stack([torch.tensor(each) for each in items])
data = Data()
loader = torch.utils.data.DataLoader(torch.utils.data.Subset(data, range(40)), 4, sampler=Order(), collate_fn=collate)
next(iter(loader))
for epoch in range(3):
    data.epoch = epoch
    for step, items in enumerate(loader):
        log.warning("step")
        {training}
"""
RUNNER = """\
import json, pathlib, runpy, tarfile, torch
from in_pytorch.tuning import loader_state
with tarfile.open("data.tar", "w") as archive:
    for number in range(40):
        archive.add(__file__, str(number))
fetcher, found = torch.utils.data._utils.fetch._MapDatasetFetcher, {}
fetch = fetcher.fetch
for path in pathlib.Path("cases").iterdir():
    fetcher.fetch = fetch
    loader_state.watch(lambda dataset, name: found.setdefault(path.stem, name.split("`")[1]))
    runpy.run_path(str(path))
print(json.dumps(found))
"""
# Each case has a line in the dataset, in the collator or in the training loop, and the name that changes.
CASES = [
    ({"reading": "self.numpy.normal()"}, "self.numpy"),
    ({"reading": "self.old.rand()"}, "self.old"),
    ({"reading": "self.python.random()"}, "self.python"),
    ({"reading": "torch.rand(1, generator=self.torch)"}, "self.torch"),
    ({"reading": "next(self.numbers)"}, "self.numbers"),
    ({"reading": "self.cache[index] = index"}, "self.cache"),
    ({"reading": "decoded(index)"}, "decoded"),
    ({"reading": "counted += 1"}, "counted"),
    ({"reading": "self.file.seek(index); self.file.read(1)"}, "self.file"),
    ({"reading": "self.archive.extractfile(str(index)).read()"}, "self.archive"),
    ({"collating": "seen[0] += len(items)"}, "seen"),
    ({"reading": "self.items[index]", "training": "data.items[step] = object()"}, "self.items"),
    ({"reading": "self.labels[index]", "training": "data.labels[items] += 1"}, "self.labels"),
    ({"reading": "weights[index]", "training": "weights[items] *= 2"}, "weights"),
    ({"reading": "self.config.strength", "training": "data.config.strength += 1"}, "self.config.strength"),
    ({"reading": "random.random(); numpy.random.rand(); torch.rand(1); numpy.random.default_rng().normal()"}, None),
    ({"reading": "numpy.random.default_rng([self.epoch, index]).normal()"}, None),
    ({"reading": "self.later = self.later or open(__file__, 'rb'); self.later.seek(index)"}, None),
    ({"reading": "self.config.missing"}, None),
    ({"reading": "self.shared[0]", "training": "data.shared += 1"}, None),
    ({"reading": "log.warning('read'); sum(each for each in self.items)", "training": "data.step = step"}, None),
    ({"reading": "torch.utils.data.get_worker_info(); self.numpy.normal()"}, None),
]


@pytest.mark.parametrize("python", [PYTORCH, pytest.param(OLD_PYTHON, marks=needs_old_python)], ids=["3.12", "3.10"])
def test_only_state_that_workers_would_copy_is_named(python, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "pipeline" / "kpipe" / "instrument"))
    Path("cases").mkdir()
    for number, (lines, _) in enumerate(CASES):
        plain = dict.fromkeys(["reading", "collating", "training"], "pass")
        Path(f"cases/{number}.py").write_text(PROGRAM.format(**plain | lines))
    Path("runner.py").write_text(RUNNER)
    found = json.loads(subprocess.check_output([python, "-B", "runner.py"]))
    assert [(lines, found.get(str(number))) for number, (lines, _) in enumerate(CASES)] == CASES
