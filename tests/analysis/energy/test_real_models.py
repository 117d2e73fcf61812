"""Joules by kernel in real models. GPT-2's truth is each operator's power alone, as another program measured it."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import pytest

from kpipe.analysis.attribution.classifier import classify
from kpipe.analysis.energy.library_power import kind_of
from support import FIXTURES, analyze, rows, value
from traces import S

GPT2 = [FIXTURES / "gpt2.sqlite.gz", FIXTURES / "gpt2.power.csv.gz"]


def misplaced(joules, true):
    return np.abs(joules / joules.sum() - true / true.sum()).sum()


def against_truth(run):
    """Return the kernels' joules, their true joules, and the share of the intervals that hold."""
    with gzip.open(FIXTURES / "gpt2.truth.csv.gz", "rt") as file:
        power_w = {each["mangled_name"]: float(each["power_w"]) for each in csv.DictReader(file)}
    found = rows(
        run,
        "SELECT mangled_name, total_ns, e.energy_j, e.energy_low_j, e.energy_high_j"
        " FROM energy e JOIN kernels k USING (kernel_id) WHERE list_contains(?, mangled_name) ORDER BY 1",
        list(power_w),
    )
    assert len(found) == len(power_w)
    true = np.array([power_w[each["mangled_name"]] * each["total_ns"] / S for each in found])
    joules, low, high = (np.array([each[c] for each in found]) for c in ("energy_j", "energy_low_j", "energy_high_j"))
    held = ((low <= true) & (true <= high)).mean()
    print(f"{misplaced(joules, true):.1%} misplaced, and {held:.0%} of the intervals hold")
    return joules, true, held


@pytest.mark.parametrize(("counters", "most_misplaced"), [([FIXTURES / "gpt2.csv.gz"], 0.07), ([], 0.15)])
def test_without_a_replay(counters, most_misplaced):
    joules, true, held = against_truth(analyze(*GPT2, *counters, ranges="step"))
    assert misplaced(joules, true) <= most_misplaced
    assert held >= 0.85


def with_replay(name):
    """The replays ran on another H100 than the trace, so they are given its UUID."""
    uuid = re.compile(r"GPU-[-0-9a-f]{36}")
    traced_on = uuid.search(gzip.decompress(GPT2[1].read_bytes()).decode())[0]
    log = gzip.decompress((FIXTURES / f"{name}.replay.jsonl.gz").read_bytes()).decode()
    Path(f"{name}.jsonl").write_text(uuid.sub(traced_on, log))
    return analyze(*GPT2, f"{name}.jsonl", ranges="step", output=name)


def test_two_replays_agree_with_the_truth_and_with_each_other():
    runs = with_replay("gpt2"), with_replay("gpt2_again")
    (first, true, held), (second, _, _) = map(against_truth, runs)
    assert max(misplaced(first, true), misplaced(second, true), misplaced(first, second)) <= 0.03
    assert held >= 0.85
    assert [value(run, "SELECT replay_closure FROM summary") for run in runs] == pytest.approx([1, 1], abs=0.03)


@pytest.mark.parametrize(
    ("category", "name", "kind"),
    [
        ("gemm", "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NTT", "gemm"),
        ("gemm", "nvjet_sm90_tst_320x128_64x8_1x2_h_bz_coopB_TNT", "gemm"),
        ("gemm", "nvjet_sm90_tst_64x8_64x16_2x1_v_bz_TNT", "thin_gemm"),
        ("gemm", "nvjet_sm90_tst_8x64_64x16_4x1_v_bz_TNN", "thin_gemm"),
        ("convolution", "void at::native::conv_depthwise2d_forward_kernel<3>()", "plain_product"),
        ("copy", "triton_poi_fused__to_copy_add_mul_pow_tanh_view_13", "fused"),
        ("elementwise", "void at::native::vectorized_elementwise_kernel<8, at::native::GeluCUDAKernelImpl>()", "fused"),
    ],
)
def test_a_kernels_name_refines_its_kind(category, name, kind):
    assert kind_of(category, classify(name).layout, classify(name).traits) == kind
