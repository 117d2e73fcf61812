"""The work of operators from their inputs. Each expected value is worked out by hand."""

from pathlib import Path

import pytest

from kpipe import KpipeError
from kpipe.analysis.roofline.formula_work import need_of
from kpipe.analysis.roofline.formulas.inputs import Inputs
from pytorch_traces import H100, TorchTrace
from support import analyze, findings, mapping, row, value

BF16, FLOAT, SCALAR, LIST = "c10::BFloat16", "float", "Scalar", "TensorList"
QKV = [[2, 100, 4, 8]] * 3
CONVOLUTION = [[2, 3, 8, 8], [4, 3, 3, 3]]

CASES = {
    "product": ("aten::mm", [[2, 3], [3, 4]], [BF16] * 2, [], 48, 2 * (6 + 12 + 8)),
    "with bias": ("aten::addmm", [[4], [2, 3], [3, 4]], [FLOAT] * 3, [], 48, 4 * (4 + 6 + 12 + 8)),
    "batched": ("aten::bmm", [[5, 2, 3], [5, 3, 4]], [FLOAT] * 2, [], 240, 4 * 130),
    "attention": (
        "aten::_flash_attention_forward",
        QKV,
        [BF16] * 3,
        ["100", "0.", "False", "True"],
        4 * 800 * 100 * 8,
        2 * 4 * 6400,
    ),
    "causal": (
        "aten::_flash_attention_forward",
        QKV,
        [BF16] * 3,
        ["100", "0.1", "True", "False"],
        4 * 800 * 50.5 * 8,
        2 * 4 * 6400,
    ),
    "strided": (
        "aten::cudnn_convolution",
        CONVOLUTION,
        [FLOAT] * 2,
        ["", "", "[1, 1]", "[2, 2]", "[1, 1]"],
        2 * 128 * 27,
        4 * (384 + 108 + 128),
    ),
    "one gradient": (
        "aten::convolution_backward",
        [[2, 4, 4, 4], *CONVOLUTION],
        [FLOAT] * 3,
        [*[""] * 7, "False", "", "1", "[False, True, False]"],
        2 * 128 * 27,
        4 * 620,
    ),
    "promotion": ("aten::mul", [[10, 4], [4]], [BF16, FLOAT], [], 40, 80 + 16 + 160),
    "a single number": ("aten::mul", [[10], []], [BF16, "double"], [], 10, 20 + 8 + 20),
    "in place": ("aten::add_", [[10], [10], []], [BF16, FLOAT, SCALAR], [], 10, 20 + 40 + 20),
    "comparison": ("aten::eq", [[10], []], ["long int", SCALAR], [], 10, 80 + 10),
    "with out": ("aten::clamp_min", [[10], [], [10]], [FLOAT, "Int", FLOAT], [], 10, 80),
    "cast": ("aten::copy_", [[10], [10], []], [BF16, FLOAT, SCALAR], [], 0, 60),
    "norm": ("aten::native_layer_norm_backward", [[10, 4], [10, 4]], [FLOAT] * 2, [], 40, 480),
    "reduction": ("aten::sum", [[10, 4]], [BF16], [], 40, 80),
    "embedding": ("aten::index_select", [[1000, 4], [], [10]], [FLOAT, SCALAR, "long int"], ["", "0", ""], 0, 80 + 320),
    "foreach": ("aten::_foreach_lerp_", [[[6], [4]], [[6], [4]], []], [LIST, LIST, SCALAR], [], 10, 120),
    "inductor": ("triton_poi_fused_add_0", [[10], [10], []], [BF16, FLOAT, SCALAR], [], 10, 60),
    "inductor, whole": ("triton_poi_fused_mul_split_1", [[10], [10], []], [BF16, BF16, SCALAR], ["", "", "10"], 10, 40),
}


@pytest.mark.parametrize("case", CASES)
def test_formulas(case):
    operator, shapes, types, values, flops, moved = CASES[case]
    need = need_of(operator, Inputs(shapes, types, [], values, "multi_tensor_apply_kernel<Lerp<float>, double>"), {})
    assert (need.flops, need.bytes) == (flops, moved)


def test_a_broadcast_view_is_read_once():
    assert need_of("aten::copy_", Inputs([[10, 4]] * 2, [FLOAT] * 2, [[4, 1], [0, 1]], []), {}).bytes == 160 + 16


@pytest.mark.parametrize(
    ("operator", "shapes"),
    [
        ("aten::cudnn_convolution", CONVOLUTION),
        ("aten::_flash_attention_forward", QKV),
        ("aten::mm", [[2, 3]]),
        ("my::op", [[1]]),
    ],
)
def test_what_the_trace_lacks_is_not_guessed(operator, shapes):
    assert need_of(operator, Inputs(shapes, [FLOAT] * len(shapes), [], []), {}) is None


def test_a_compiled_kernel_that_reads_a_piece_of_a_tensor_has_no_formula():
    """This one of GPT-2's copies the keys out of a tensor that has the queries and the values too."""
    inputs = Inputs([[16384, 3072], [16, 16, 1024, 64], []], [BF16, BF16, SCALAR], [], ["", "", "16777216"])
    assert need_of("triton_poi_fused_cat_split_transpose_view_5", inputs, {}) is None


def test_gpt2_has_a_roofline_from_shapes_alone(analysed):
    run = analysed("gpt2.pt.trace.json.gz")
    assert value(run, "SELECT sum(total_ns) FILTER (sol_ns IS NOT NULL) / sum(total_ns) FROM roofline") > 0.95
    assert value(run, "SELECT sum(tensor_flops * launches) / 2 FROM roofline") == pytest.approx(
        6.336e12, rel=0.05
    )  # ncu's
    assert "above_roof" not in findings(run)


def test_least_bytes_agree_with_counters_for_operators_that_stream(analysed):
    run = analysed("gpt2.sqlite.gz", "gpt2.csv.gz", "gpt2.power.csv.gz", "gpt2.pt.trace.json.gz")
    ratios = mapping(run, "SELECT name, arg_max(traffic_ratio, kernel_ns) FROM operators GROUP BY name")
    for name in "mul", "copy_", "pow", "tanh_backward", "_log_softmax":
        assert ratios[f"aten::{name}"] == pytest.approx(1, abs=0.06)


def test_work_goes_to_the_main_kernel():
    trace = TorchTrace().operator("aten::mm", 0, 500, [[1000, 1000], [1000, 1000]])
    run = analyze(trace.launch("sm90_gemm_tf32", 1, 100).launch("splitKreduce_kernel", 200, 150).write())
    assert mapping(run, "SELECT name, flops, pipe FROM roofline") == {
        "sm90_gemm_tf32": (2e9, "tensor_tf32"),
        "splitKreduce_kernel": (None, None),
    }


def test_a_square_reads_its_tensor_once():
    """Three passes over 400 MB take an H100 358 µs or more."""
    trace = TorchTrace().operator("aten::mul", 0, 10, [[10**8], [10**8]]).launch("multiply", 1, 270)
    assert value(analyze(trace.write()), "SELECT least_bytes FROM operators") == 8e8


def test_a_datasheet_is_not_used_for_a_slice_of_the_gpu():
    trace = TorchTrace(deviceProperties=[H100 | {"numSms": 60}]).operator("aten::tanh", 0, 10, [[10**8]])
    assert "unknown_peak" in findings(analyze(trace.launch("tanh", 1, 900).write()))


def _with_formula(text):
    Path("formulas.toml").write_text(text)
    trace = TorchTrace().operator("my::op", 0, 10, [[30, 20], []], [BF16, SCALAR], ["", "3"]).launch("kernel", 1, 9)
    return analyze(trace.write(), formulas="formulas.toml")


def test_own_formula():
    run = _with_formula(
        '["my::op"]\nflops = "elements[0] * shape[0][-1] * value[1]"\nbytes = "2 * bytes[0]"\ndtype = "bf16"'
    )
    assert row(run, "SELECT flops, dram_bytes, pipe FROM roofline") == {
        "flops": 36_000,
        "dram_bytes": 2400,
        "pipe": "tensor_bf16",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('flop = "1"', "some of the keys"),
        ('flops = "1 +"', "flops of my::op"),
        ('flops = "bytes[4]"', "4 is not there"),
        ("flops = \"open('x')\"", "open"),
    ],
)
def test_a_wrong_formula_is_refused(text, cause):
    with pytest.raises(KpipeError, match=cause):
        _with_formula(f'["my::op"]\n{text}')


def test_a_formula_for_no_operator_is_reported():
    assert "my::other" in findings(_with_formula('["my::other"]\nflops = 1'))["formula_unused"]


@pytest.mark.parametrize(
    ("queries", "causal", "before", "after"), [(64, True, 7, -1), (64, False, 5, 3), (8, True, 20, 0)]
)
def test_a_sliding_window_is_counted_pair_by_pair(queries, causal, before, after):
    last = 64 - queries
    pairs = sum(-before <= key - (query + last) <= max(after, 0) for query in range(queries) for key in range(64))
    shapes = [[1, queries, 2, 16], [1, 64, 2, 16], [1, 64, 2, 16], *[[]] * 10]
    values = [""] * 7 + ["0.", str(causal), "False", "0.25", str(before), str(after)]
    inputs = Inputs(shapes, ["c10::BFloat16"] * 3 + [""] * 10, [], values)
    assert need_of("aten::_flash_attention_forward", inputs, {}).flops == pytest.approx(4 * 2 * 16 * pairs)
