"""Work, roofs and matching, against kernels whose work is known on paper."""

from pathlib import Path

import pytest

from kpipe import KpipeError
from kpipe.launchers import ncu, tools
from kpipe.store import calibrations
from support import FIXTURES, RECORDINGS, analyze, findings, mapping, needs_ncu, needs_package, row, rows, value
from traces import MS, US, Trace, ncu_csv

ON_PAPER = {
    "triad": (268_435_456, "fp32", "memory"),
    "fma_chain<float>": (68_719_476_736, "fp32", "compute"),
    "fma_chain<double>": (17_179_869_184, "fp64", "compute"),
    "wmma_chain": (274_877_906_944, "tensor_fp16", "compute"),
    "spin": (0, None, "latency"),
}
COUNTERS = ["known_basic.csv.gz", "known_set_full.csv.gz"]
COUNTERS += [pytest.param(path, marks=needs_ncu, id=path.name) for path in RECORDINGS.glob("known_*.ncu-rep")]


@pytest.mark.parametrize("trace", [["known_basic.sqlite.gz"], []], ids=["traced", "alone"])
@pytest.mark.parametrize("counters", COUNTERS)
def test_known_kernels(analysed, counters, trace):
    found = {each["label"]: each for each in rows(analysed(*trace, counters), "FROM roofline")}
    for label, (flops, pipe, bound) in ON_PAPER.items():
        assert found[label]["flops"] == pytest.approx(flops, rel=0.005)
        assert (found[label]["pipe"], found[label]["bound"]) == (pipe, bound)
        assert found[label]["time_source"] == ("nsys" if trace else "ncu")
    assert found["triad"]["dram_bytes"] == pytest.approx(1_610_612_736, rel=0.02)
    assert 0.5 < found["wmma_chain"]["efficiency"] < 0.75


def test_every_launch_of_a_training_step_finds_its_own_work(train):
    assert value(train, "SELECT count(*) FROM profiles WHERE launches >= 50") == 303
    step = row(train, "FROM phases WHERE path = 'step'")
    assert step["tensor_flops"] == pytest.approx(50 * 6_332_996_386_816, rel=0.005)
    assert step["dram_bytes"] == pytest.approx(50 * 33_503_975_680, rel=0.005)
    assert value(train, "SELECT max(efficiency) FROM roofline") <= 1.02
    gigaflops = "SELECT list(round(flops / 1e9)) AS each FROM roofline GROUP BY kernel_id"
    assert any({34, 275} <= set(kernel["each"]) for kernel in rows(train, gigaflops))


def test_the_kernels_with_most_to_win(train):
    first, second = rows(train, "SELECT label FROM roofline GROUP BY 1 ORDER BY sum(headroom_ns) DESC LIMIT 2")
    assert "flash_bprop" in first["label"]
    assert second["label"] == "direct_copy<float>"
    assert value(train, "SELECT arg_max(note, total_ns) FROM roofline WHERE label = ?", second["label"]) == "issue"
    assert value(train, "SELECT peak_per_s FROM ceilings WHERE roof = 'tensor_bf16'") == 132 * 4096 * 1.98e9


def test_labels_are_distinct_and_say_what_a_kernel_does(train):
    labels = [each["label"] for each in rows(train, "FROM kernels")]
    assert len(set(labels)) == 50
    assert not [label for label in labels if "elementwise_kernel" in label or len(label) > 80]


def loop(durations, steps=20):
    """Each step launches `gemm` once for each duration, with one grid, and between them other kernels."""
    trace, now = Trace(), 0
    trace.range("all", 0, 1000 * MS)
    for _ in range(steps):
        for place, duration in enumerate(durations):
            now = trace.kernel(f"other{place}", trace.kernel("gemm", now, duration), 50 * US)
    return trace.write()


FLOPS = "SELECT flops, launches FROM roofline WHERE name = 'gemm'"


def test_order_tells_apart_work_of_equal_duration():
    counters = [("gemm", MS, 10**9, 10**6), ("other0", 50 * US, 2, 1), ("gemm", MS, 2 * 10**9, 10**6)]
    run = analyze(loop([MS, MS]), ncu_csv([*counters, ("other1", 50 * US, 2, 1)]))
    assert mapping(run, FLOPS) == {1e9: 20, 2e9: 20}
    assert value(run, "SELECT DISTINCT matched_by FROM launches") == "order"


def test_work_that_ncu_never_saw_stays_unknown():
    run = analyze(loop([MS, 4 * MS]), ncu_csv([("gemm", 4 * MS, 8 * 10**9, 10**6)]))
    assert mapping(run, FLOPS) == {8e9: 20, None: 20}
    assert value(run, "SELECT counter_share FROM summary") == pytest.approx(4 / 5.1)
    assert mapping(run, "SELECT flops, peak_utilisation FROM phases") == {20 * 8e9: None}
    assert {"counters_partial", "matched_by_duration"} <= findings(run).keys()


def test_counters_of_another_program_match_nothing():
    assert "counters_unmatched" in findings(analyze(loop([MS]), ncu_csv([("conv", MS, 2, 1)])))


@pytest.fixture
def declared():
    trace = Trace()
    trace.range("product", 0, 10, flops=204.8e9, bytes=1e8, items=50, dtype="bf16")
    trace.kernel("gemm", 5, MS)
    trace.range("mystery", 2 * MS, 2 * MS + 10, flops=1e9)
    trace.kernel("mine", 2 * MS + 5, MS)
    return trace.write()


def test_annotations_give_a_roofline(declared):
    run = analyze(declared)
    columns = "sol_math_ns, sol_mem_ns, efficiency, headroom_ns, bound, work_source"
    assert mapping(run, f"SELECT name, {columns} FROM roofline") == {
        "gemm": (500 * US, 100 * US, 0.5, 500 * US, "compute", "annotation"),
        "mine": (None, None, None, None, None, "annotation"),
    }
    assert mapping(run, "SELECT items_per_s, peak_utilisation FROM phases WHERE items > 0") == {50_000: 0.5}
    assert "--dtype" in findings(run)["unknown_dtype"]


def test_an_annotation_over_unlike_launches_has_one_row():
    trace = Trace()
    for start in 0, 5 * MS:
        trace.range("layer", start, start + 4 * MS, flops=25.6e9, bytes=1e6, dtype="fp32")
        trace.kernel("b", trace.kernel("a", start, MS), 3 * MS)
    run = analyze(trace.write())
    assert mapping(run, "SELECT label, kernel_id, launches, efficiency FROM roofline") == {"layer": (None, 2, 0.25)}
    assert value(run, "SELECT flops FROM phases") == 51.2e9


def test_peaks_and_categories_can_be_the_users(declared):
    Path("peaks.toml").write_text("tensor_bf16 = 256e12")
    Path("categories.toml").write_text("ours = ['^mine$']")
    run = analyze(declared, peaks="peaks.toml", categories="categories.toml")
    assert mapping(run, "SELECT efficiency, peak_source FROM roofline WHERE name = 'gemm'") == {0.8: "override"}
    assert mapping(run, "SELECT name, category FROM kernels") == {"gemm": "gemm", "mine": "ours"}
    Path("peaks.toml").write_text("dram = 4800")
    with pytest.raises(KpipeError, match="in full"):
        analyze(declared, peaks="peaks.toml")


def test_a_run_keeps_its_calibration(declared, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    saved = calibrations.save(
        {"name": "Paper GPU", "sm_count": 100, "attainable": {"dram": 9e11, "tensor_bf16": 256e12}}
    )
    analyze(declared)
    saved.unlink()
    assert mapping(analyze("run"), "SELECT efficiency, attainable_efficiency FROM roofline WHERE name = 'gemm'") == {
        0.5: 0.8
    }


def test_shapes_give_the_products_flops(analysed):
    run = analysed("train_shapes.sqlite.gz")
    products = "FROM launches JOIN roofline r USING (work_id) JOIN phases USING (phase_id) WHERE operator LIKE '%mm'"
    assert mapping(run, f"SELECT count(*), sum(r.flops) {products} AND path LIKE 'step%'") == {
        3 * 51: 3 * 5_772_436_045_824
    }
    assert value(run, "SELECT max(efficiency) FROM roofline WHERE operator LIKE '%mm'") < 1


@pytest.mark.parametrize(
    ("text", "causal", "flops"),
    [
        ("aten::addmm, op_id = 1, sizes = [[5], [2, 3], [3, 5], [], []]", False, 60),
        ("aten::bmm, op_id = 1, sizes = [[7, 2, 3], [7, 3, 5]]", False, 420),
        ("aten::_scaled_dot_product_flash_attention, sizes = [[2, 3, 5, 8], [2, 3, 5, 8], [2, 3, 5, 8]]", False, 4800),
        ("aten::_scaled_dot_product_flash_attention, sizes = [[2, 3, 5, 8], [2, 3, 5, 8], [2, 3, 5, 8]]", True, 2880),
        ("aten::convolution_backward, sizes = [[1, 4, 6, 6], [1, 2, 8, 8], [4, 2, 3, 3]]", False, 2 * 36 * 72),
    ],
)
def test_operators_on_paper(text, causal, flops):
    trace = Trace()
    trace.range(text, MS, MS + 9)
    trace.kernel("dgrad_f16", MS + 1, 5)
    assert value(analyze(trace.write(), causal=causal), "SELECT flops FROM roofline") == flops


def test_a_convolutions_output_is_taken_from_the_operator_that_uses_it():
    trace = Trace()
    for number, side in (1, 6), (3, 3):  # the same arguments, with a stride of 1 and of 2
        start = number * MS
        trace.range(
            f"aten::cudnn_convolution, op_id = {number}, sizes = [[1, 2, 8, 8], [4, 2, 3, 3]]", start, start + 9
        )
        trace.range(
            f"aten::relu, op_id = {number + 1}, sizes = [[1, 4, {side}, {side}]], input_op_ids = [({number},0)]",
            start + 10,
            start + 20,
        )
        trace.kernel("fprop_f16", start + 1, 5)
    assert mapping(analyze(trace.write()), "SELECT flops, launches FROM roofline") == {2 * 36 * 72: 1, 2 * 9 * 72: 1}


def test_a_report_without_flop_counters_names_the_flags():
    Path("basic.csv").write_text('"ID","Kernel Name","gpu__time_duration.sum"\n"","","us"\n"0","k","12.5"\n')
    run = analyze("basic.csv")
    assert mapping(run, "SELECT duration_ns, flops FROM roofline") == {12_500: None}
    assert "--set roofline" in findings(run)["no_flop_counters"]


@needs_ncu
@pytest.mark.parametrize("chip", ["tu104", "ga100", "ga102", "ad102", "gh100", "gb100", "gb202"])
def test_every_chip_has_the_metrics_that_are_asked_of_it(chip):
    tool = tools.find("ncu")
    wanted = ncu.metrics(tool, chip)
    bases = ",".join(sorted({metric.partition(".")[0] for metric in wanted}))
    known = tool.run("--query-metrics-mode=suffix", "--chips", chip, "--metrics", bases).stdout.split()
    assert set(wanted) <= set(known)
    for part in "dram__bytes", "op_ffma", "tensor", "time_duration":
        assert any(part in metric for metric in wanted)


@needs_ncu
@needs_package("ncu_report")
def test_the_ncu_report_package_reads_what_ncu_does(monkeypatch):
    query = "SELECT name, flops, dram_bytes, duration_ns, peak_flops_per_s FROM roofline"
    by_ncu = rows(analyze(FIXTURES / "mix_a.ncu-rep"), f"{query} ORDER BY duration_ns")
    monkeypatch.setattr(tools, "installed", lambda _: [])
    by_package = rows(analyze(FIXTURES / "mix_a.ncu-rep", output="other"), f"{query} ORDER BY duration_ns")
    assert by_package == [pytest.approx(each) for each in by_ncu]
