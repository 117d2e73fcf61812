"""`kpipe tune` and `kpipe run` on real programs. PyTorch's CPU build runs them."""

import inspect
import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import planted
import pytest

import kpipe
from kpipe.analysis.prediction.fixes.mixed_precision import Autocast
from kpipe.analysis.prediction.known_fixes import LIVE_CHANGES
from kpipe.capturing.tuning import changes
from kpipe.capturing.tuning.rerun import run_with_changes
from kpipe.instrument.in_pytorch import plan
from kpipe.instrument.in_pytorch.tuning import change
from support import (
    KPIPE,
    OLD_PYTHON,
    PYTORCH,
    ROOT,
    WITHOUT_NAMESPACES,
    cli,
    findings,
    mapping,
    needs,
    needs_nsys,
    needs_old_python,
    needs_program,
    needs_pytorch,
    needs_sandbox,
    row,
    rows,
)

pytestmark = [pytest.mark.slow, needs_pytorch, needs_sandbox]
needs_trainers = needs(any(PYTORCH.parent.glob("../lib/*/site-packages/lightning")), "Lightning beside that PyTorch")
pasted = runpy.run_path(ROOT / "benchmarks" / "pasting.py")["pasted"]
SLEEPY = """\
import time, torch
torch.pause_s = 0.02
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 4))
optimiser = torch.optim.Adam(model.parameters())
for step in range(STEPS):
    optimiser.zero_grad()
    (model(torch.randn(8, 16)) - 1).square().mean().backward()
    time.sleep(torch.pause_s)
    optimiser.step()
    open("progress", "w").write(str(step))
print("paused", torch.pause_s)
"""


@pytest.fixture(autouse=True)
def _one_thread_and_no_nsys(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("KPIPE_NSYS", "/absent")


@pytest.fixture
def only():
    """Leaves the search with the given changes, or with those of kpipe's that have the given codes."""
    known = dict(LIVE_CHANGES)

    def choose(*wanted):
        LIVE_CHANGES.clear()
        LIVE_CHANGES.update({kind: code for kind, code in known.items() if code in wanted})
        LIVE_CHANGES.update({kind: "kernel" for kind in wanted if not isinstance(kind, str)})

    yield choose
    LIVE_CHANGES.clear()
    LIVE_CHANGES.update(known)


def tune(source, *command, **options):
    Path("train.py").write_text(source)
    return kpipe.tune([*(command or [PYTORCH]), "train.py"], output="run", **{"report": False} | options)


def test_wrong_and_broken_changes_cost_only_their_own_trials(only, monkeypatch):
    only(planted.Wrong, planted.Broken, planted.Faster)
    monkeypatch.setenv("MY_API_TOKEN", "not-a-real-secret-4242")
    run = tune(SLEEPY.replace("STEPS", "10**6"), report=True)
    found = mapping(run, "SELECT title, status, note FROM trials")
    assert {title: status for title, (status, _) in found.items()} == {
        **dict.fromkeys(["gradient", "one bias", "output", "update"], "differs"),
        "hangs": "timed_out",
        **dict.fromkeys(["raises", "aborts", "breaks the loop"], "failed"),
        "faster": "kept",
    }
    assert "the gradient is 5.0% off" in found["gradient"][1]
    assert "the update is 100% off" in found["update"][1]
    assert "OutOfMemoryError: planted" in found["raises"][1]
    assert "ValueError: sleep length" in found["breaks the loop"][1]
    assert row(run, "SELECT output_error, gradient_error FROM trials WHERE title = 'gradient'") == pytest.approx(
        {"output_error": 0, "gradient_error": 0.05}, abs=1e-4
    )
    saved = row(run, "SELECT before_ns - step_ns AS ns, location FROM trials WHERE status = 'kept'")
    assert saved == {"ns": pytest.approx(10e6, rel=0.2), "location": "train.py:3"}
    assert not Path("progress").exists()
    assert not [path for path in Path("run").rglob("*") if path.is_file() and b"secret-4242" in path.read_bytes()]
    assert "torch.pause_s /= 2" in Path("run/report.html").read_text()
    assert "after train.py:3  torch.pause_s /= 2" in cli("show", "run").stdout


def test_the_check_controls_every_generator_that_the_model_draws_from(only):
    only(planted.Wrong)
    source = SLEEPY.replace("STEPS", "10**6").replace("torch.nn.Sequential(", "Masked(")
    masked = """\
import random, numpy, torch
shared = numpy.random.default_rng()
class Masked(torch.nn.Sequential):
    def forward(self, x):
        x = x * random.random() + numpy.random.rand() + shared.normal() + torch.rand(16, generator=own)
        return super().forward(x)
own = torch.Generator()
"""
    run = tune(masked + source)
    assert mapping(run, "SELECT status, count(*) FROM trials GROUP BY ALL") == {"differs": 4}
    assert row(run, "SELECT output_error, gradient_error FROM trials WHERE title = 'gradient'") == pytest.approx(
        {"output_error": 0, "gradient_error": 0.05}, abs=1e-4
    )


def test_an_update_that_dwarfs_its_weights_may_round_otherwise(only):
    only("fused_optimizer")
    source = SLEEPY.replace("STEPS", "10**6").replace("Tanh()", "Sigmoid()")
    run = tune(
        source.replace("    optimiser.zero_grad()", "    optimiser.zero_grad(); model.apply(zero)").replace(
            "for step", "zero = lambda module: [each.data.zero_() for each in module.parameters()]\nfor step"
        )
    )
    assert mapping(run, "SELECT code, note FROM trials") == {"fused_optimizer": None}


def test_pasted_autocast_leaves_the_rest_of_the_program_in_fp32(only):
    """NumPy has no bf16. And safetensors would refuse weights in channels_last, long after any trial."""
    only("mixed_precision", "channels_last")
    source = """\
import sys, torch
model = torch.nn.Conv2d(3, 8, 3)
model.register_forward_hook(lambda module, inputs, output: sys.argv[1:] and print(output.dtype) or None)
for step in range(int(sys.argv[1]) if sys.argv[1:] else 10**9):
    found = model(torch.randn(1, 3, 8, 8)).detach().numpy()
if False:
    safetensors.torch.save_file(model.state_dict(), "weights")
"""
    line = row(tune(source), "SELECT code, snippet, location, 'around' AS placement FROM trials")
    assert (line["code"], line["location"]) == ("mixed_precision", "train.py:5")
    assert subprocess.check_output([PYTORCH, "-c", pasted(source, [line]), "1"], text=True) == "torch.bfloat16\n"


def test_a_state_that_autocast_leaves_in_fp16_goes_back_to_fp32(only):
    """On a GPU a recurrent layer's does, and the next call without autocast refuses it."""
    only("mixed_precision")
    run = tune("""\
import torch
class Cell(torch.nn.Linear):
    def forward(self, state):
        state = super().forward(state).tanh()
        return state.half() if state.dtype == torch.bfloat16 else state
model, state = Cell(64, 64), torch.randn(8, 64)
while True:
    state = model(state).detach()
""")
    assert row(run, "SELECT note, output_error < 2**-4 AS is_close FROM trials") == {"note": None, "is_close": True}


def test_a_recurrent_layer_is_not_trained_under_autocast_on_a_gpu():
    """It would run in fp16 with no GradScaler. The GPU here is a stand-in, of which only the offer asks."""
    source = inspect.getsource(change) + inspect.getsource(Autocast)
    source += """
import types, torch
torch.cuda.get_device_capability = lambda device: (9, 0)
for kind, trains in (torch.nn.LSTM, True), (torch.nn.LSTM, False), (torch.nn.Linear, True):
    model = types.SimpleNamespace(is_fp32=True, is_generating=False, called_at={}, class_name="Model")
    model.has = lambda wanted: issubclass(kind, wanted)
    subject = types.SimpleNamespace(trains=trains, device=torch.device("cuda"), used_models=[model], framework=None)
    print(len(Autocast(subject, {}).offers()))
"""
    assert subprocess.check_output([PYTORCH, "-c", source], text=True).split() == ["0", "1", "1"]


def test_twenty_trials_that_change_nothing_keep_nothing(only):
    only(planted.Nothing)
    run = tune(SLEEPY.replace("STEPS", "10**6"))
    assert mapping(run, "SELECT status, count(*) FROM trials GROUP BY ALL") == {"no_gain": 20}
    assert mapping(run, "SELECT choice, codes FROM tuned") == {"unchanged": None}


@pytest.mark.parametrize("python", [PYTORCH, pytest.param(OLD_PYTHON, marks=needs_old_python)], ids=["3.12", "3.10"])
def test_a_program_that_finishes_early_is_started_again(only, python):
    only(planted.Faster)
    run = tune(SLEEPY.replace("STEPS", "40"), python)
    assert mapping(run, "SELECT title, status FROM trials") == {"faster": "kept"}
    assert Path("run/raw/trials.log").read_text().count("paused") >= 1


CONVOLVING = """\
import gc, time, torch
torch.pause_s = 0.04
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(3, 4, 3)
    def forward(self, images):
        return self.layer(images)
model = Net()
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
gc.set_threshold(10**9)
gc.callbacks.append(lambda phase, found: print(phase, "of collection", found["generation"], flush=True))
while True:
    optimiser.zero_grad()
    model(torch.randn(2, 3, 8, 8)).square().mean().backward()
    time.sleep(torch.pause_s)
    optimiser.step()
"""


@pytest.mark.parametrize("python", [PYTORCH, pytest.param(OLD_PYTHON, marks=needs_old_python)], ids=["3.12", "3.10"])
def test_compiled_code_follows_a_change_of_layout_and_leaves_no_collection_due(only, python):
    only(planted.Compiled, "channels_last")
    run = tune(CONVOLVING, python)
    assert mapping(run, "SELECT code, status, note FROM trials WHERE on_top_of = 'kernel'") == {
        "channels_last": ("no_gain", None)
    }
    assert "start of collection 2" in Path("run/raw/trials.log").read_text()


def test_attention_in_compiled_code_is_changed_from_the_start(only, monkeypatch):
    """As Inductor's, this code keeps the backend that was on when it was compiled, or when its tag was first seen."""
    only("attention_backend")
    monkeypatch.setattr("kpipe.capturing.passes.trials._PROPOSED", "SELECT 'attention_backend'")
    compiling = """\
def backend(graph, examples):
    is_slow = torch.backends.cuda.cudnn_sdp_enabled() or not torch.compiler.config.cache_key_tag
    print("is slow:", is_slow)
    return lambda *inputs: time.sleep(0.04 * is_slow) or graph(*inputs)
model.compile(backend=backend)
for _ in range(STEPS):"""
    source = CONVOLVING.replace("while True:", compiling)
    run = tune(source.replace("STEPS", "10**6"))
    assert row(run, "SELECT status, speedup FROM trials") == {"status": "kept", "speedup": pytest.approx(2, rel=0.15)}
    by_hand = pasted(source.replace("STEPS", "1"), rows(run, "FROM tuned_lines"))
    assert "is slow: False" in subprocess.check_output([PYTORCH, "-c", by_hand], text=True)


def test_each_fold_gets_the_changes_and_none_is_kept_alive(only):
    only(planted.Shortcut)
    run = tune("""\
import gc, sys, time, torch, weakref
class Slow(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.02)
        calls.append(1)
        return super().forward(x)
def train():
    model = Slow(4, 1)
    optimiser = torch.optim.SGD(model.parameters())
    for step in range(60):
        optimiser.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
        optimiser.step()
    return weakref.ref(model)
for fold in range(int(sys.argv[1]) if sys.argv[1:] else 10**6):
    calls, model = [], None
    model = train()
    gc.collect()
    print(len(calls), model(), file=open("folds", "a"))
""")
    assert mapping(run, "SELECT title, status FROM trials") == {"shortcut": "kept"}
    assert run_with_changes(run, [str(PYTORCH), "train.py", "3"], lower_precision=False) == 0
    assert Path("folds").read_text() == "1 None\n" * 3  # each fold's first step is unchanged


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_bias_before_a_norm_gets_no_sound_change_rejected(only, dtype):
    """Its gradient is zero but for rounding, and Adam scales that up to a whole step."""
    only("channels_last")
    run = tune(
        """\
import torch
from torch import nn
model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 8, 3), nn.BatchNorm2d(8))
optimiser = torch.optim.Adam(model.parameters())
while True:
    optimiser.zero_grad()
    with torch.autocast("cpu", enabled=DTYPE == torch.bfloat16):
        found = model(torch.randn(8, 3, 32, 32))
    (found - torch.randn(8, 8, 28, 28)).square().mean().backward()
    optimiser.step()
""".replace("DTYPE", f"torch.{dtype}")
    )
    assert row(run, "SELECT note, update_error < 1e-3 AS is_small FROM trials") == {"note": None, "is_small": True}


@needs_trainers
def test_generating_under_autocast_follows_new_weights_and_new_models():
    Path("generate.py").write_text("""\
import torch, transformers
config = transformers.GPT2Config(vocab_size=99, n_embd=32, n_layer=1, n_head=2)
for _ in range(2):
    model = transformers.GPT2LMHeadModel(config).eval()
    model.lm_head.register_forward_hook(lambda module, inputs, logits: seen.append(logits))
    for scale in 1, 0:
        seen = []
        model.lm_head.weight.data *= scale
        model.generate(torch.ones(1, 4, dtype=int), min_new_tokens=3, max_new_tokens=3)
        print(seen[-1].dtype, bool(seen[-1].any()))
""")
    kept = [["Autocast", json.dumps({"models": ["GPT2LMHeadModel"], "generates": True})]]
    action = plan.Tune("MODEL GPT2LMHeadModel", kept, takes_orders=False)
    environment = changes.install(action, Path.cwd(), Path.cwd(), dict(os.environ))
    printed = subprocess.check_output([PYTORCH, "generate.py"], env=environment, text=True)
    assert printed == "torch.bfloat16 True\ntorch.bfloat16 False\n" * 2


def test_two_ranks_make_the_same_change_at_the_same_step(only):
    only(planted.Faster, "fused_optimizer")
    run = tune(
        """\
import time, torch
torch.distributed.init_process_group("gloo")
torch.pause_s = 0.02
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4))
optimiser = torch.optim.Adam(model.parameters())
while True:
    optimiser.zero_grad()
    model(torch.randn(8, 16) + torch.distributed.get_rank()).square().mean().backward()
    time.sleep(torch.pause_s)
    mine = torch.tensor([torch.pause_s, bool(optimiser.param_groups[0]["fused"]), model.module.weight.sum().item()])
    both = [mine.clone(), mine.clone()]
    torch.distributed.all_gather(both, mine)
    assert both[0].equal(both[1]), both
    optimiser.step()
""",
        *[PYTORCH, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"],
    )
    assert mapping(run, "SELECT title, status FROM trials WHERE position <= 2")["faster"] == "kept"
    assert not rows(run, "FROM trials WHERE note IS NOT NULL")
    assert "Assertion" not in Path("run/raw/trials.log").read_text()


LOADER_BOUND = """\
import sys, time, torch
from torch import nn
def collate(items):
    time.sleep(0.03)
    return torch.stack(items), torch.utils.data.get_worker_info() is not None
def main():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.3), nn.Conv2d(8, 1, 3))
    optimiser = torch.optim.AdamW(model.parameters())
    images = torch.randn(int(sys.argv[1]) if sys.argv[1:] else 10**4, 3, 8, 8)
    loader = torch.utils.data.DataLoader(
        images, 2, collate_fn=collate
    )
    for batch, is_workers in loader:
        loss = (model(batch) - 1).square().mean()
        optimiser.zero_grad()
        loss.backward()
        time.sleep(0.03)
        optimiser.step()
    open("result", "w").write(str(is_workers))
    sys.exit(7)
main()
"""


@needs_nsys
def test_a_slow_loader_gets_workers_by_its_lines_and_by_kpipe_run(only, monkeypatch):
    monkeypatch.delenv("KPIPE_NSYS")
    only("host_work", "mixed_precision", "channels_last", "fused_optimizer")
    run = tune(LOADER_BOUND, budget=60)
    first = row(run, "SELECT code, status, speedup, location FROM trials WHERE position = 1")
    assert list(first.values()) == ["host_work", "kept", pytest.approx(1.9, abs=0.3), "train.py:10"]
    assert not rows(run, "FROM trials WHERE status IN ('differs', 'failed')")
    autocast = row(run, "FROM trials WHERE code = 'mixed_precision' LIMIT 1")
    assert (autocast["lowers_precision"], autocast["location"]) == (True, "train.py:14")
    assert 2**-11 < autocast["output_error"] < 2**-4  # bf16 has 8 bits
    assert not Path("result").exists()

    assert "host_work" in cli("run", "run", "--", PYTORCH, "train.py", 8, status=7).stderr
    assert Path("result").read_text() == "True"
    Path("result").unlink()
    Path("edited.py").write_text(pasted(LOADER_BOUND, rows(run, "FROM tuned_lines WHERE choice = 'same_numbers'")))
    subprocess.run([PYTORCH, "edited.py", "8"])
    assert Path("result").read_text() == "True"


def test_a_collator_that_counts_gets_no_workers(only):
    only("host_work")
    counting = "    seen[0] += len(items)\n    return torch.stack(items), seen[0]\nseen = [0]\n"
    run = tune(re.sub(r"    return torch.stack.*\n", counting, LOADER_BOUND))
    ((status, note),) = mapping(run, "SELECT code, status, note FROM trials").values()
    assert (status, note.partition(" changes")[0]) == ("differs", "`seen` in collate() at train.py:3")
    assert "No change that keeps the numbers was faster." in " ".join(cli("show", "run").stdout.split())
    cli("run", "run", "--", PYTORCH, "train.py", 8, status=7)
    assert Path("result").read_text() == "8"


@needs_program("g++")
def test_an_encoders_blocks_are_compiled_although_the_decoders_have_more_weights(only, monkeypatch):
    """Only the encoder's have anything to fuse."""
    only("fuse")
    source = """\
import sys, torch
class Encoding(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(64)
    def forward(self, x):
        for _ in range(60):
            x = x * 0.5 + 0.25
        return self.norm(x)
class Decoding(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.LayerNorm(64), torch.nn.LayerNorm(64)
    def forward(self, x):
        return self.second(self.first(x))
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Sequential(*(Encoding() for _ in range(3)))
        self.decoder = torch.nn.Sequential(*(Decoding() for _ in range(3)))
    def forward(self, x):
        return self.decoder(self.encoder(x))
net = Net().eval()
for step in range(10**9):
    with torch.inference_mode():
        net(torch.randn(8, 64))
"""
    monkeypatch.setattr("kpipe.capturing.tuning.search.Search._is_ruled_out", lambda _, change: change.is_long_shot)
    assert [line["snippet"] for line in rows(tune(source), "FROM tuned_lines")] == [
        "for block in net.decoder: block.compile()",
        "for block in net.encoder: block.compile()",
    ]


@needs_program("g++")
def test_repeated_blocks_are_compiled_for_inference_on_varying_batches(only):
    only("fuse")
    source = """\
import itertools, sys, torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(64)
    def forward(self, x):
        for _ in range(30):
            x = x * 0.5 + 0.25
        return self.norm(x)
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList(Block() for _ in range(4))
    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x
net = Net().eval()
for step in range(int(sys.argv[1]) if sys.argv[1:] else 10**9):
    with torch.inference_mode():
        net(torch.randn(2 + step * 37 % 9, 64))
print("compiled:", net.blocks[3]._compiled_call_impl is not None)
"""
    with pytest.MonkeyPatch.context() as patch:  # the whole model would take as long again
        patch.setattr("kpipe.capturing.tuning.search.Search._is_ruled_out", lambda _, change: change.is_long_shot)
        run = tune(source)
    trial = row(run, "FROM trials")
    assert (trial["status"], trial["location"]) == ("kept", "train.py:18")
    assert trial["snippet"] == "for block in net.blocks: block.compile(dynamic=True)"
    assert trial["payback_steps"] == pytest.approx(
        trial["warm_up_ns"] / (trial["before_ns"] - trial["step_ns"]), rel=0.5
    )
    assert "compiled: True" in cli("run", "run", "--", PYTORCH, "train.py", 2, env={"TORCHDYNAMO_DISABLE": "1"}).stdout


TRAINER = """\
import torch, transformers
config = transformers.LlamaConfig(
    vocab_size=99, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
model = transformers.LlamaForCausalLM(config)
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (64, 16))]
settings = transformers.TrainingArguments(
    "out", max_steps=10**6, optim="adamw_torch", gradient_accumulation_steps=2, use_cpu=True, disable_tqdm=True
)
transformers.Trainer(model, settings, train_dataset=data).train()
"""
LIGHTNING = """\
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 1)
    def training_step(self, batch, index):
        return (self.net(batch) - 1).square().mean()
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
lightning.Trainer(max_epochs=1000, enable_progress_bar=False).fit(
    Model(), torch.utils.data.DataLoader(torch.randn(10**5, 8))
)
"""


@needs_trainers
@pytest.mark.parametrize(
    ("source", "autocast", "fused"),
    [
        (TRAINER, ("bf16=True", "train.py:7"), ('optim="adamw_torch_fused"', "train.py:7")),
        (LIGHTNING, ('precision="bf16-mixed"', "train.py:10"), ("fused=True", "train.py:9")),
    ],
    ids=["transformers", "lightning"],
)
def test_a_trainer_gets_its_lines_in_its_own_terms(only, source, autocast, fused):
    only("mixed_precision", "fused_optimizer")
    run = tune(source)
    found = mapping(run, "SELECT code, snippet, location FROM trials WHERE position <= 2")
    assert found == {"mixed_precision": autocast, "fused_optimizer": fused}
    assert not rows(run, "FROM trials WHERE note IS NOT NULL")
    assert sorted(path.name for path in Path().iterdir()) == ["run", "train.py"]


@needs_trainers
def test_a_loss_that_refuses_autocast_stays_outside_it_in_lightning(only):
    only("mixed_precision")
    loss = "torch.nn.BCELoss()(self.net(batch).sigmoid(), torch.ones(1, 1))"
    run = tune(LIGHTNING.replace("(self.net(batch) - 1).square().mean()", loss))
    snippet = 'with torch.autocast("cpu", torch.bfloat16):  # the model alone, then .float()'
    assert mapping(run, "SELECT location, snippet, note FROM trials") == {"train.py:7": (snippet, None)}


@needs_trainers
def test_autocast_can_be_undone_in_the_middle_of_generating(only):
    only("mixed_precision")
    run = tune("""\
import torch, transformers
config = transformers.T5Config(vocab_size=99, d_model=32, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0)
model = transformers.T5ForConditionalGeneration(config).eval()
for number in range(10**6):
    model.generate(torch.randint(2, 99, (4, 10 + number % 30)), num_beams=2, min_new_tokens=13, max_new_tokens=13)
""")
    assert row(run, "SELECT note, location, speedup > 0 AS timed FROM trials") == {
        "note": None,
        "location": "train.py:5",
        "timed": True,
    }


def test_ctrl_c_keeps_what_is_known():
    Path("train.py").write_text(LOADER_BOUND)
    command = [*KPIPE, "tune", "--no-report", "-o", "run", "--", PYTORCH, "train.py"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=-1, stderr=-1, text=True) as process:
        assert any("trial 1, host_work: kept" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        screen, _ = process.communicate()
    assert process.returncode == 128 + signal.SIGINT
    assert "in DataLoader(…) at train.py:10  num_workers=" in screen
    assert "SIGINT" in findings("run")["search_cut_short"]
    assert json.loads(Path("run/run.json").read_text())["passes"][-1]["stopped_by"] == "SIGINT"


@needs_nsys
def test_a_program_with_no_steps_gets_its_capture_and_the_reason(monkeypatch):
    monkeypatch.delenv("KPIPE_NSYS")
    result = cli("tune", "-o", "run", "--", sys.executable, "-c", "open('written', 'w')")
    assert "No change was tried on the program: it runs no steps of a PyTorch model." in " ".join(result.stderr.split())
    assert not Path("written").exists()
    assert "has no trials" in cli("run", "run", "--", "true", status=1).stderr


def test_with_no_sandbox_it_needs_in_place():
    command = [*WITHOUT_NAMESPACES, *KPIPE, "tune", "--", PYTORCH, "-c", "open('written', 'w')"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "add --in-place" in result.stderr) == (1, True)
    assert not list(Path().iterdir())
