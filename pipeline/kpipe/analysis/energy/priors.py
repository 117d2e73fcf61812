"""Groups one GPU's activities for the energy fit, and says what is expected of each before the readings are used.

The best that is known decides: a replay, then counters, then shapes, and then the kind of kernel.
"""

from dataclasses import dataclass

import numpy as np

from kpipe.analysis.activity_columns import DURATION_NS, END_NS, KERNEL_ID, START_NS
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.energy import constants, library_power, replayed
from kpipe.analysis.energy.fit import Prior
from kpipe.analysis.energy.observation import Activities
from kpipe.analysis.energy.power_model import PowerModel
from kpipe.analysis.merge.gpus import RunGpu
from kpipe.analysis.roofline.ceilings import CEILINGS
from kpipe.analysis.roofline.work import PASS_ID, WORK, WORK_ID
from kpipe.analysis.timeline.occupancy import IDLE_BEFORE_NS, SHARE_NS
from kpipe.core.arrays import NONE, Array, factorize, ranks_by_size
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Resource

# A transfer under a megabyte is mostly latency, so what the sensor saw of long ones says nothing about it.
_POWER_GROUP = Column(
    "power_group",
    np.uint64,
    "The same for activities with one unknown power: a kernel, a kind of transfer, or graphs.",
    sql="if(kernel_id IS NULL, hash(kind, transfer, bytes < 1e6), kernel_id::UBIGINT)",
)
_TRANSFER_BYTES = Column(
    "transfer_bytes",
    np.float32,
    "What a transfer moves through DRAM, or NONE for other activities.",
    sql=f"coalesce(bytes * if(transfer = 'device_to_device', 2, 1), {NONE})::FLOAT",
)
BLOCKS = Column("blocks", np.float32, "Its grid's size.", sql="coalesce(grid_x::FLOAT * grid_y * grid_z, 0)::FLOAT")
_THREADS = Column(
    "threads", np.float32, "Its block's size.", sql="coalesce(block_x::FLOAT * block_y * block_z, 0)::FLOAT"
)
READS: list[Resource] = [_POWER_GROUP, _TRANSFER_BYTES, BLOCKS, _THREADS, START_NS, END_NS, IDLE_BEFORE_NS, SHARE_NS]
READS += [WORK_ID, PASS_ID, WORK, CEILINGS, *replayed.READS]


def grouped_activities(context: Context, picked: Array | slice) -> Activities:
    """Return one GPU's activities, which `picked` gives in order of start. Groups are numbered by falling time."""
    _, identity = factorize(context.column(_POWER_GROUP, picked))
    time_ns = np.bincount(identity, context.column(SHARE_NS, picked))
    group_of = ranks_by_size(time_ns).clip(max=constants.MOST_GROUPS - 1)
    idle_before_ns = context.column(IDLE_BEFORE_NS, picked)
    return Activities(
        start=context.column(START_NS, picked),
        end=context.column(END_NS, picked),
        idle_before_ns=idle_before_ns - idle_before_ns[0],
        group=group_of.astype(np.int32)[identity],
        group_ns=np.bincount(group_of, time_ns),
        is_pooled=np.bincount(group_of) > 1,
    )


@dataclass
class _ByKind:
    """What each activity's kind and grid say. Its power above idle is NaN unless it is a library's kernel."""

    above_w: Array
    fullness: Array  # how much of its kind's full power it draws
    awake: Array
    is_gemm: Array
    is_of_unlike_kind: Array


class _Estimates:
    """The ways to estimate each activity's power above idle on one GPU. Each gives NaN where it cannot."""

    def __init__(self, context: Context, gpu: RunGpu, picked: Array | slice, model: PowerModel) -> None:
        self._context, self._gpu, self._picked, self._model = context, gpu, picked, model
        self._peaks = {each.roof: each.peak for each in context.read(CEILINGS) if each.gpu == gpu.gpu and each.peak}
        self._works = context.read(WORK)
        self._share_ns = context.column(SHARE_NS, picked).astype(np.float32).clip(1)

    def _of_each_activity(self, by_work: dict[int, float]) -> Array:
        values = np.full(len(self._works) + 1, np.nan, np.float32)  # the last is for work that is unknown
        values[list(by_work)] = list(by_work.values())
        return np.asarray(values[self._context.column(WORK_ID, self._picked).clip(max=len(self._works))])

    def by_transfer_size(self) -> Array:
        per_byte = np.float32(1e9 * self._model.joules({"dram": 1, "l1": 0, "issue": 0}, self._peaks))
        moved = self._context.column(_TRANSFER_BYTES, self._picked)
        return np.where(moved == NONE, np.float32("nan"), moved * per_byte / self._share_ns)

    def by_counters(self) -> Array:
        joules = {}
        for work in (work for work in self._works if work.source == "counters" and work.flops is not None):
            amounts = {"dram": work.dram_bytes, "l2": work.l2_bytes, "l1": work.l1_bytes, "issue": work.instructions}
            known = {roof: amount for roof, amount in amounts.items() if amount is not None}
            joules[work.work_id] = self._model.joules(known | work.pipe_flops, self._peaks)
        return np.asarray(self._of_each_activity(joules) * np.float32(1e9) / self._share_ns)

    def by_kind(self, activities: Activities) -> _ByKind:
        context, picked, shares = self._context, self._picked, library_power.fitted()["kinds"]
        blocks, threads = context.column(BLOCKS, picked), context.column(_THREADS, picked)
        if not self._gpu.sm_count or not blocks.any():
            ones = np.ones(len(blocks), np.float32)
            return _ByKind(ones * np.nan, ones, ones, ones == 0, ones == 0)
        kinds = {
            each.kernel_id: library_power.kind_of(each.category, each.layout, each.traits)
            for each in context.read(LABELS)
            if each.library and not each.is_collective
        }
        kernel_of_group = np.empty(len(activities.group_ns), np.int64)
        kernel_of_group[activities.group] = context.column(KERNEL_ID, picked)
        of_groups = [kinds.get(each) for each in np.where(activities.is_pooled, NONE, kernel_of_group).tolist()]
        full = np.array([shares.get(kind, shares["other"]) if kind else np.nan for kind in of_groups], np.float32)
        # cuDNN hands 1 × 1 convolutions to cuBLAS, and those draw far less than most matrix products.
        unlike = (*constants.UNLIKE_KINDS, *(library_power.GEMMS if "convolution" in of_groups else ()))
        is_product = np.array([kind in library_power.PRODUCTS for kind in of_groups])[activities.group]
        duration_ns = context.column(DURATION_NS, picked).astype(np.float32)
        fullness = library_power.fullness(is_product, blocks, threads, duration_ns, self._gpu.sm_count)
        return _ByKind(
            above_w=np.float32(self._model.limit_w) * full[activities.group] * fullness,
            fullness=fullness,
            awake=library_power.awake(blocks, duration_ns, self._gpu.sm_count),
            is_gemm=np.array([kind in library_power.GEMMS for kind in of_groups])[activities.group],
            is_of_unlike_kind=np.array([kind in unlike for kind in of_groups])[activities.group],
        )

    def by_shapes(self, by_kind: _ByKind) -> Array | None:
        """Where launches share one amount of work, they share its power."""
        joules, of_kind, tensor_s, fitted = {}, {}, {}, library_power.fitted()
        for work in (work for work in self._works if work.source == "shapes" and work.dram_bytes is not None):
            if seconds := library_power.busy_seconds(work.dram_bytes or 0, work.pipe_flops, self._peaks):
                of_kind[work.work_id], *of_use = fitted["shapes_of_gemm" if seconds[1] else "shapes_of_stream"]
                joules[work.work_id] = self._model.limit_w * float(np.dot(seconds, of_use))
                tensor_s[work.work_id] = seconds[1]
        if not joules:
            return None
        pass_id = self._context.column(PASS_ID, self._picked)
        time_ns = np.where(pass_id == NONE, self._share_ns, np.bincount(pass_id + 1, self._share_ns)[pass_id + 1])
        above_w = self._of_each_activity(of_kind) * by_kind.above_w + 1e9 * self._of_each_activity(joules) / time_ns
        applies = by_kind.is_gemm | (self._of_each_activity(tensor_s) == 0)
        return np.where(applies, above_w, np.nan).astype(np.float32)


def _modelled(estimates: _Estimates, activities: Activities, model: PowerModel) -> tuple[Array, Array]:
    """Return each activity's power above idle by the best model that applies, and the standard error of that."""
    fitted, by_kind, limit_w = library_power.fitted(), estimates.by_kind(activities), np.float32(model.limit_w)
    # The constants come from a GPU for which kpipe has a calibration, and are less sure on others.
    elsewhere = constants.MODEL_ERROR_SCALED if model.error == constants.MODEL_ERROR_SCALED else 0
    above_w = by_kind.above_w.copy()
    error_w = above_w * np.float32(np.hypot(fitted["kind_error"], elsewhere))
    if (by_shapes_w := estimates.by_shapes(by_kind)) is not None:
        _overrule(above_w, error_w, by_shapes_w, np.hypot(fitted["shapes_error"], elsewhere))
    error_w = np.hypot(error_w, constants.SMALL_KERNEL_ERROR * limit_w * (1 - by_kind.fullness))

    # Counters from a cold cache can claim more traffic than a short launch had time for.
    highest_w = constants.HIGHEST_KERNEL_POWER * limit_w
    by_counters_w, (of_model, of_awake) = np.minimum(estimates.by_counters(), highest_w), fitted["counters"]
    _overrule(above_w, error_w, by_counters_w, model.error)
    corrected_w = np.where(
        np.isnan(by_kind.above_w), np.nan, of_model * by_counters_w + of_awake * limit_w * by_kind.awake
    )
    _overrule(above_w, error_w, corrected_w, np.hypot(fitted["counters_error"], elsewhere))
    _overrule(above_w, error_w, np.minimum(estimates.by_transfer_size(), highest_w), constants.TRANSFER_ERROR)
    error_w = np.hypot(error_w, np.float32(constants.UNLIKE_ERROR) * above_w * by_kind.is_of_unlike_kind)
    return above_w, np.hypot(error_w, _blur_w(activities, above_w, error_w))


def _blur_w(activities: Activities, above_w: Array, error_w: Array) -> Array:
    """Return the standard error that allows a short launch the power of a hungrier neighbour."""
    high_w, blur_ns = np.nan_to_num(above_w + error_w), np.float32(constants.BLUR_NS)
    is_close = activities.start[1:] - activities.end[:-1] < blur_ns
    beside_w = np.maximum(np.insert(high_w[:-1] * is_close, 0, 0), np.insert(high_w[1:] * is_close, len(is_close), 0))
    shortness = blur_ns / (blur_ns + (activities.end - activities.start).astype(np.float32))
    return np.asarray((beside_w - np.nan_to_num(above_w)).clip(0) * shortness / np.float32(constants.Z90))


def _overrule(above_w: Array, error_w: Array, better_w: Array, relative_error: float) -> None:
    is_known = ~np.isnan(better_w)
    above_w[is_known] = better_w[is_known]
    error_w[is_known] = relative_error * better_w[is_known]


def prior(context: Context, gpu: RunGpu, picked: Array | slice, activities: Activities, model: PowerModel) -> Prior:
    """Return the expected powers. A group has one if more than half of its time has."""
    estimates, share_ns, group = (
        _Estimates(context, gpu, picked, model),
        context.column(SHARE_NS, picked),
        activities.group,
    )
    above_w, error_w = _modelled(estimates, activities, model)
    is_replayed = np.zeros(len(activities.group_ns), bool)
    if alone := replayed.measured(context, gpu.gpu, picked):
        # A replay gives a call's mean power. The less of the call a kernel is, the further it may be from that.
        replayed_w, share_of_call = alone
        apart_w = np.where(np.isnan(above_w), constants.UNMODELLED_ERROR * replayed_w, replayed_w - above_w)
        _overrule(above_w, error_w, replayed_w, constants.REPLAY_ERROR)
        error_w = np.hypot(error_w, np.nan_to_num(apart_w * (1 - share_of_call)) / constants.Z90)
        is_replayed[np.bincount(group, share_ns * ~np.isnan(replayed_w)) > activities.group_ns / 2] = True

    known_ns = share_ns * ~np.isnan(above_w)
    group_known_ns = np.bincount(group, known_ns)
    group_above_w, group_error_w = (
        np.bincount(group, known_ns * np.nan_to_num(watts)) / np.maximum(group_known_ns, 1)
        for watts in (above_w, error_w)
    )
    group_above_w[group_known_ns <= activities.group_ns / 2] = np.nan
    return Prior(above_w, group_above_w, group_error_w, model.limit_w, model.idle_w, is_replayed)
