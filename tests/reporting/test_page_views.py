"""The classes of steps, the plan, the trials, the host and memory on the page, and their ties to the selection."""

import json
from pathlib import Path

from host_samples import serial, written
from pytorch_traces import MAIN, TorchTrace
from support import FIXTURES, analyze
from traces import MS, US, S, Trace

# Whether the last box of the timeline, which is its shortest gap, is faded.
GAP_IS_FADED = "drawn.timeline.option.series[0].renderItem().children.at(-1).style.opacity < 1"


def test_a_class_of_steps_has_its_own_figures_and_keeps_the_selection(show):
    """Every fifth step is a prefill. Both kinds run `gemm`: for 2 ms in a decode, and for 30 ms in a prefill."""
    trace, now = Trace(), S
    for number in range(30):
        began, is_prefill = now, number % 5 == 0
        now = trace.kernel("gemm", now + 100 * US, (30 if is_prefill else 2) * MS)
        now = trace.kernel(
            "prefill_attention" if is_prefill else "decode_attention", now, (10 if is_prefill else 1) * MS
        )
        trace.range("step[EXTEND bs=2 toks=4000]" if is_prefill else "step[DECODE bs=8]", began, now - 1)
    page = show(analyze(trace.write()))
    assert [(row["Class"], row["Busy"]) for row in page.rows(".classes")] == [
        ("decode", "3.00 ms"),
        ("prefill", "40.0 ms"),
    ]
    page.click("#table .choice", "gemm")
    assert "2.00 ms in 1 launch, 67% of the kernel time in one decode step" in page.text("#details")
    page.click(".classes .choice", "prefill")
    assert "30.0 ms in 1 launch, 75% of the kernel time in one prefill step" in page.text("#details")
    assert page.text(".headline").startswith("One prefill step: 40.1 ms")
    assert [row["Kernel"] for row in page.rows("#table")] == ["gemm", "prefill_attention"]
    assert page.text("#timeline .caption").startswith("This typical step took 40.")
    page.point_at("overview", -20, 78).click().perform()  # the last step is a decode
    assert page.find(".headline", "One decode step")


def test_the_hosts_flame_graph_lies_under_the_gaps_and_selects_them(show):
    trace, samples = serial({(5, 20): 12, (("logging/__init__.py", "emit"), 21): 6})
    page = show(analyze(trace, written(samples)))
    assert page.js("view().timelines[0].lanes.at(-1).title") == "GPU idle"
    assert page.js("document.querySelector('#timeline').nextElementSibling.id") == "host"
    assert [(row["Part"], row["GPU idle"]) for row in page.chart_rows("host")] == [
        ("the host", "18.0 ms"),
        ("train.py:20", "12.0 ms"),
        ("train.py:5", "12.0 ms"),
        ("train.py:21", "6.00 ms"),
        ("logging", "6.00 ms"),
    ]
    page.point_at("timeline", 400, -43).click().perform()
    assert page.text("#details h2") == "train.py:5"
    assert "the GPU idles for 12.0 ms of that" in page.text("#details")
    assert page.js("[drawn.host.at(100, 50).isFaded, drawn.host.at(700, 50).isFaded]") == [False, True]
    assert not page.js(GAP_IS_FADED)
    page.point_at("host", -20, 50).click().perform()
    assert (page.text("#details h2"), page.js(GAP_IS_FADED)) == ("logging", True)
    page.click("#host-measures button", "All of its time")
    assert "28.0 ms in all" in page.text("#host .caption")


def test_the_plan_has_each_change_on_top_of_the_last_and_selects_its_line(show):
    """The first piece of the host's work becomes ten times as fast, so that 28 ms become 17.2."""
    trace, samples = serial({(5, 20): 12, (("logging/__init__.py", "emit"), 21): 6}, kernel="my_kernel")
    page = show(analyze(trace, written(samples)))
    assert page.text("ol.fixes code") == "train.py:5"
    bars = page.js("[...document.querySelectorAll('ol.fixes .bar i')].map((bar) => parseFloat(bar.style.width))")
    assert round(bars[0]) == round(100 * 17.2 / 28)
    assert bars[0] > bars[1] >= bars[-1] >= 100 * 9.9 / 28  # the kernels remain
    page.click(".fixes .choice", "Log less often")
    assert page.js("[drawn.host.at(100, 50).isFaded, drawn.host.at(700, 50).isFaded]") == [True, False]


def test_a_trial_stands_beside_its_prediction_and_selects_what_that_concerns(show):
    trial = {"position": 1, "code": "fuse", "title": "Compile <b>each</b> block", "on_top_of": None, "status": "kept"}
    trial |= {"lowers_precision": False, "before_ns": 40e6, "snippet": "block.compile()", "location": "train.py:9"}
    timed = {"step_ns": 20e6, "step_low_ns": 19e6, "step_high_ns": 21e6}
    trial |= timed | {"note": None, "seconds": 9, "is_whole_cycle": False}
    tuned = {"codes": None, "changes": "{}", "speedup": 1, "speedup_low": 1, "speedup_high": 1}
    tuned |= {"choice": "unchanged", "speedup_by_compiling": 1, "time_share": 1}
    record = {"kpipe_trials": 1, "trials": [trial], "tuned": [tuned], "lines": []}
    Path("trials.json").write_text(json.dumps(record, separators=(",", ":")))
    page = show(analyze(FIXTURES / "gpt2.sqlite.gz", FIXTURES / "gpt2.pt.trace.json.gz", "trials.json"))
    (row,) = page.rows(".trials")
    assert (row["Change"], row["Before"], row["Measured"]) == ("Compile <b>each</b> block", "40.0 ms", "20.0 ms ±5%")
    assert f"leaves {row['Predicted']}" in page.text(".fixes p")
    page.click(".trials .choice")
    assert page.text(".fixes [aria-pressed=true]").startswith("Fuse")
    assert all(part in page.text("#details") for part in ("block.compile()", "train.py:9", "NewGELUActivation"))


def test_memory_is_stacked_by_kind_and_its_owners_follow_the_selection(show):
    trace = TorchTrace()
    for number, (name, operator, size) in enumerate([("Linear", "aten::mm", 30), ("Conv2d", "aten::conv2d", 10)]):
        start, args = 100 * number, {"Device Type": 1, "Addr": number + 1, "Bytes": size * 10**6}
        trace.span("python_function", f"nn.Module: {name}_0", start + 10, 30).operator(operator, start + 11, 20)
        trace.launch("gemm", start + 15, 5)
        trace.events.append({"ph": "i", "name": "[memory]", "pid": MAIN, "tid": MAIN, "ts": start + 13, "args": args})
    trace.operator("aten::relu_", 300, 20).launch("relu", 305, 5)
    page = show(analyze(trace.write()))
    assert page.js("drawn.memory.option.series[0].data.at(-1)[1]") == 40e6
    page.point_at("memory", -30, -12).click().perform()
    assert "Conv2d owns 10.0 MB of it" in page.text("#memory .caption")
    assert "10.0 MB at the peak" in page.text("#details")
    page.click("#tabs button", "Operators")
    page.click("#table .choice", "aten::mm")
    assert "aten::mm owns 30.0 MB of it" in page.text("#memory .caption")
    page.click("#table .choice", "aten::relu_")
    assert "None of it is known to belong to aten::relu_" in page.text("#memory .caption")
