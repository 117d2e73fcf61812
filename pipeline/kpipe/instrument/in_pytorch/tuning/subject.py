"""The program that is being tuned, as its changes see it: its models, optimisers and loaders, and their places."""

from __future__ import annotations

import os
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch

from .. import whereabouts
from ..boundaries import Boundary
from ..cores import Cores
from ..log import CannotRecord
from ..whereabouts import Place
from . import names
from .change import Line
from .lifetimes import Lifetimes

Function = Callable[..., Any]
_TRAINERS = {
    "transformers.trainer": "transformers",
    "lightning.pytorch.trainer.trainer": "lightning",
    "pytorch_lightning.trainer.trainer": "lightning",
}


def _is_pytorchs(module: Any) -> bool:
    """Say whether its class is PyTorch's own, such as Sequential. The method `compile` does nothing for those."""
    return bool(type(module).forward.__module__.startswith("torch.nn."))


class Model:
    """A module that the program calls from outside any other. A change may replace `inner`, or put `around` it."""

    def __init__(self, module: Any) -> None:
        self.module, self.class_name = module, type(module).__name__
        self.original: Function = module._compiled_call_impl or module._call_impl
        self.inner = self.original
        self.around: Callable[[Function], Function] | None = None
        self.name: str = "model"  # in the user's code
        self.made_at: Place | None = None
        self._is_named = False
        self.called_at: dict[Place | None, bool] = {}  # whether each line calls it directly, or through a library
        self.returns_loss = False
        self.results = Lifetimes()
        self.is_generating = False
        self.product_dtypes: set[Any] = set()  # of its matrix products and convolutions
        self.input_shapes: set[tuple[Any, ...]] = set()
        self.has_cache = False  # which grows from call to call, as of keys and values
        self.cache: Callable[[], Any] = lambda: None  # gives that of the last call, while the program keeps it

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        """Call it with the changes that are made now."""
        return (self.around(self.inner) if self.around else self.inner)(*arguments, **keywords)

    def divert(self, function: Function) -> None:
        """Have PyTorch call a function in place of the module. It leaves that out of any copy or checkpoint."""
        vars(self.module)["_compiled_call_impl"] = function

    def find_name(self) -> None:
        """Look for the user's name of it, once. The program is about to call it, so all that holds it is running."""
        if not self._is_named:
            self.name, self.made_at = names.named(self.module) or (self.name, None)
            self._is_named = True

    @property
    def shapes_vary(self) -> bool:
        """Whether its inputs have had more shapes than a loop with a few fixed uses has."""
        return self.has_cache or len(self.input_shapes) > len({trains for trains, _ in self.input_shapes})

    @property
    def is_fp32(self) -> bool:
        """Whether it does all its products in fp32."""
        return (self.product_dtypes or {each.dtype for each in self.module.parameters()}) == {torch.float32}

    def has(self, kind: type) -> bool:
        """Say whether it holds a module of this class."""
        return any(isinstance(each, kind) for each in self.module.modules())

    def name_of(self, path: str) -> str:
        """Return the user's expression for one of its modules."""
        return self.name + names.as_code(path)

    def compile(self, **options: Any) -> Function:
        """Return the whole of it under torch.compile."""
        compiled: Function = torch.compile(
            self.module.forward if _is_pytorchs(self.module) else self.original, **options
        )
        return compiled

    def compiling_line(self, **options: Any) -> Line:
        """Return the line that does so by hand."""
        arguments = [f"{name}={value!r}".replace("'", '"') for name, value in options.items()]
        if _is_pytorchs(self.module):
            return self.line(f"{self.name} = torch.compile({', '.join([self.name, *arguments])})")
        return self.line(f"{self.name}.compile({', '.join(arguments)})")

    def line(self, snippet: str) -> Line:
        """Return a line that goes after the one that makes it."""
        return Line(self.made_at.last if self.made_at else None, "after", snippet)


@dataclass
class Made:
    """Where an optimiser or a loader is made."""

    place: Place | None
    class_name: str
    is_trainers: bool  # whether transformers' Trainer has made it


@dataclass
class Loader(Made):
    """The loaders of one dataset, and what the steps have seen of them."""

    workers: int = 0
    is_pinned: bool = False
    is_iterable: bool = False
    wait_ns: int = 0


def _after(owner: type, method: str, callback: Callable[[Any, int], None]) -> None:
    """Call back after each call of a method, with the instance and the time that it took."""
    original = getattr(owner, method)

    @wraps(original)
    def noted(self: Any, *arguments: Any, **keywords: Any) -> Any:
        began = time.perf_counter_ns()
        result = original(self, *arguments, **keywords)
        callback(self, time.perf_counter_ns() - began)
        return result

    setattr(owner, method, noted)


def _origin(thing: Any) -> tuple[Place | None, str, bool]:
    return whereabouts.here(), type(thing).__name__, "transformers.trainer" in whereabouts.callers()


class Subject:
    """It is made as PyTorch is imported, and gets its models once the program has begun its steps.

    `on_renewal` is called when the line that has made the steps' optimiser makes another, or when the model of steps
    with no optimiser gets a successor.
    """

    def __init__(self, on_renewal: Callable[[], None]) -> None:
        self._on_renewal = on_renewal
        self._pacing: Made | None = None  # the optimiser whose updates end the steps
        self._pacing_model: weakref.ref[Any] | None = None  # or else the model whose calls begin them
        self._pacing_class: type | None = None
        self.models: list[Model] = []
        self.optimisers: weakref.WeakKeyDictionary[Any, Made] = weakref.WeakKeyDictionary()
        self.loaders: dict[int, Loader] = {}  # by the id of the dataset
        self.loader_changes: list[tuple[str, Callable[[Any], None]]] = []  # each for the loaders made at one place
        self.changing_state: dict[Place | None, str] = {}  # on which the loaders that are made at a place depend
        self.device = torch.device("cpu")
        self.trains = False
        self.framework: str | None = None  # transformers or lightning, if that one's Trainer runs the steps
        self.proposed: list[str] = []  # the codes of the fixes that the trace suggests
        self.elapsed_ns = 0  # of the steps in which the loaders' waits were counted
        self._settings_line = Line(None, "", "")
        _after(torch.optim.Optimizer, "__init__", self._note_optimiser)
        _after(torch.utils.data.DataLoader, "__init__", self._note_loader)
        _after(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", self._note_batch)

    def _note_optimiser(self, optimiser: Any, _: int) -> None:
        self.optimisers[optimiser] = Made(*_origin(optimiser))
        if self.optimisers[optimiser] == self._pacing:
            self._on_renewal()

    def _note_part(self, module: Any, *_: object) -> None:
        if type(module) is self._pacing_class and self._pacing_model and module is not self._pacing_model():
            self._on_renewal()

    def _note_loader(self, loader: Any, _: int) -> None:
        """A framework may make a loader anew, and then it is the first that the user can change."""
        known = self.loaders.setdefault(id(loader.dataset), Loader(*_origin(loader)))
        for place, change in self.loader_changes:
            if place == str(known.place) and not isinstance(loader.dataset, torch.utils.data.IterableDataset):
                change(loader)

    def _note_batch(self, batches: Any, took_ns: int) -> None:
        if known := self.loaders.get(id(batches._dataset)):
            known.workers, known.is_pinned = batches._num_workers, bool(batches._pin_memory)
            known.is_iterable = isinstance(batches._dataset, torch.utils.data.IterableDataset)
            known.wait_ns += took_ns

    def note_changing_state(self, dataset: Any, name: str) -> None:
        """Note the first thing that has changed between two batches of a dataset."""
        if known := self.loaders.get(id(dataset)):
            self.changing_state.setdefault(known.place, name)

    def adopt(self, modules: list[Any], boundary: Boundary) -> None:
        """Take those of the modules for models that are no part of another. DistributedDataParallel stays outside."""
        inner = [
            each.module if isinstance(each, torch.nn.parallel.DistributedDataParallel) else each for each in modules
        ]
        parts = {id(part) for module in inner for part in list(module.modules())[1:]}
        self.models = [Model(each) for each in dict.fromkeys(inner) if id(each) not in parts]
        if not self.models:
            raise CannotRecord("its steps call no module from Python")
        self.trains = boundary.trains
        if isinstance(boundary.source, torch.optim.Optimizer):
            self._pacing = self.optimisers.get(boundary.source)
        elif isinstance(boundary.source, torch.nn.Module) and not _is_pytorchs(boundary.source):
            # A Sequential is left out, since each slice of one is a new one.
            if not self._pacing_class:
                torch.nn.modules.module.register_module_module_registration_hook(self._note_part)
            self._pacing_model, self._pacing_class = weakref.ref(boundary.source), type(boundary.source)
        devices = [parameter.device for model in self.models for parameter in model.module.parameters()]
        self.device = next((each for each in devices if each.type == "cuda"), self.device)

    def find_trainer(self) -> None:
        """Look for a Trainer in the running functions. If it has no name, the line that runs it has also made it."""
        for frame in whereabouts.frames():
            if (framework := _TRAINERS.get(frame.f_globals.get("__name__", ""))) and "self" in frame.f_code.co_varnames:
                trainer = whereabouts.variables(frame)["self"]
                settings = trainer.args if framework == "transformers" else trainer
                _, place = names.named(settings) or (None, whereabouts.here())
                self.framework = framework
                self._settings_line = Line(place.first if place else None, f"in {type(settings).__name__}(…)", "")

    @property
    def used_models(self) -> list[Model]:
        """The models that the steps call."""
        return [model for model in self.models if model.input_shapes]

    def models_of(self, class_names: list[str]) -> list[Model]:
        """Return the models of these classes. That is how the settings of a change name them."""
        return [model for model in self.models if model.class_name in class_names]

    @property
    def fed_by(self) -> Loader | None:
        """The loader on which the steps spend the most time."""
        return max((each for each in self.loaders.values() if each.wait_ns), key=lambda one: one.wait_ns, default=None)

    @property
    def spare_cores(self) -> int:
        """How many of this rank's cores its loader may take."""
        return max(1, int(Cores().allowed) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1)

    @property
    def is_compiled(self) -> bool:
        """Whether torch.compile has compiled anything."""
        return compilations() > 0

    @staticmethod
    def allows_tf32(backend: Any) -> bool:
        """Say whether cuBLAS's or cuDNN's settings do. The older switch refuses to answer once the newer one is on."""
        try:
            return bool(backend.allow_tf32)
        except RuntimeError:
            return True

    @staticmethod
    def mentions(pattern: str) -> bool:
        """Search the user's code for a regular expression. Trials do not reach all of it, such as the saving."""
        return whereabouts.mentions(pattern)

    def trainer_setting(self, snippet: str) -> Line:
        """Return an argument for TrainingArguments, or for Lightning's Trainer."""
        return Line(self._settings_line.location, self._settings_line.placement, snippet)

    def argument(self, made: Made, snippet: str, in_trainer: str) -> Line:
        """Return an argument for the call that makes an optimiser or a loader."""
        if made.is_trainers:
            return self.trainer_setting(in_trainer)
        return Line(str(made.place) if made.place else None, f"in {made.class_name}(…)", snippet)

    def first_line(self, snippet: str) -> Line:
        """Return a line that must run before the steps."""
        return self.used_models[0].line(snippet)


def compilations() -> int:
    """Return a number that rises whenever torch.compile works."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("frames", {}).get("total", 0) + counters.get("stats", {}).get("unique_graphs", 0))
