"""The fixes that change kernels, on steps whose answer is known on paper."""

import json

import pytest

import kpipe
from support import analyze, cli, mapping, row, rows
from traces import MS, US, S, Trace, ncu_csv

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
PRODUCT = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT"
TF32_PRODUCT = "sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32_execute_kernel__5x_cublas"
NEWER_TF32_PRODUCT = "nvjet_sm90_sss_128x256_32x4_2x1_v_bz_coopA_TNN"
CONVOLUTION = "sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_execute_kernel__5x_cudnn"
CONVERSION = "void cudnn::engines_precompiled::nchwToNhwcKernel<__nv_bfloat16>(int)"


def looping(kernels, *more, name="run"):
    """Twelve steps of (name, ms), with the host far ahead of the GPU."""
    trace, now, call = Trace(), S, S - 100 * US
    for _ in range(12):
        first_call = call
        for kernel, ms in kernels:
            now, call = trace.kernel(kernel, now, ms * MS, call=call), call + 20 * US
        trace.range("step", first_call - US, call - 2 * US)
    return analyze(trace.write(f"{name}.sqlite"), *more, output=name)


@pytest.mark.parametrize(
    ("code", "kernels", "saved_ms"),
    [
        ("fuse", [(PRODUCT, 4), *[(ADD, 2)] * 4], 8 - 1.1 * 2),
        ("mixed_precision", [(TF32_PRODUCT, 10), (ADD, 3)], 10 * (1 - 1.3 / 2) + 3 * (1 - 1 / 1.2)),
        ("mixed_precision", [(NEWER_TF32_PRODUCT, 10), (ADD, 3)], 10 * (1 - 1.3 / 2) + 3 * (1 - 1 / 1.2)),
        ("channels_last", [(CONVERSION, 3), (CONVOLUTION, 11), (ADD, 1)], 3 + 1),
        ("overlap_communication", [(PRODUCT, 10), ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 4)], 0.7 * 4),
    ],
)
def test_a_fix_saves_what_its_documented_rates_give(code, kernels, saved_ms):
    fix = row(looping(kernels), "FROM fixes WHERE code = ?", code)
    assert fix["saved_ns"] == pytest.approx(saved_ms * MS, rel=0.02)
    assert fix["saved_low_ns"] < fix["saved_ns"] < fix["saved_high_ns"]


def test_a_step_of_nothing_but_good_products_has_no_fix():
    assert rows(looping([(PRODUCT, 4), (CONVOLUTION, 4)]), "FROM fixes") == []


def test_a_slow_kernel_of_ones_own_and_the_floor():
    """It moves 850 MB, which takes 0.85 ms at the peak and 1 ms when tuned."""
    run = looping([("mine", 5)], ncu_csv([("mine", 5 * MS, 1000, 850_000_000)]))
    assert mapping(run, "SELECT code, saved_ns FROM fixes") == {"kernel": pytest.approx(4 * MS, rel=0.01)}
    assert mapping(run, "SELECT step_floor_cover, step_floor_ns FROM summary") == {1: pytest.approx(0.85 * MS)}
    assert "850 MB" in cli("show", run.path, "--kernel", "mine").stdout


def test_fixes_together_and_a_diff_that_finds_one_made():
    before = looping([(TF32_PRODUCT, 10), *[(ADD, 2)] * 4], name="before")
    alone, together = mapping(before, "SELECT code, saved_ns FROM fixes"), row(before, "FROM fixes_together")
    assert max(alone.values()) < together["saved_ns"] < sum(alone.values())
    assert together["after_ns"] == pytest.approx(kpipe.whatif(before, fixes=list(alone)).after_ns)
    after = looping([(TF32_PRODUCT, 10), ("triton_poi_fused_add_0", 2)], name="after")
    (found,) = json.loads(cli("diff", before.path, after.path, "--format", "json").stdout)["predicted"]
    assert (found["codes"], found["made"], found["won_ns"]) == ("fuse", True, pytest.approx(6 * MS, rel=0.01))
