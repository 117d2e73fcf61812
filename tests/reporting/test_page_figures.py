"""The page's figures are right, and it says what it leaves out. In Chromium and Firefox."""

import re
import time
from pathlib import Path

import pytest
from format_cases import CASES

from host_samples import serial
from jobs import job
from pytorch_traces import TorchTrace
from support import FIXTURES, analyze, cli
from traces import MS, US, S, Trace


def two_modules():
    """One kernel with one shape takes 30 µs for Linear and 70 µs for Conv2d. Another kernel takes 100 µs."""
    trace = TorchTrace()
    trace.span("python_function", "train.py(7): main", 0, 2000)
    for number, name in enumerate(["Linear"] * 3 + ["Conv2d"] * 7):
        start = 10 + 50 * number
        trace.span("python_function", f"nn.Module: {name}_0", start, 30)
        trace.operator("aten::mm", start + 1, 20, [[256, 256], [256, 256]]).launch(
            "ampere_sgemm_128x64_nn", start + 5, 10
        )
    trace.operator("aten::sort", 1000, 20).launch("radix_sort", 1005, 100)
    return analyze(trace.write())


def test_fixes_that_are_withheld_are_not_called_worthless(show):
    trace = TorchTrace()
    for step in range(3):
        trace.span("user_annotation", f"ProfilerStep#{step}", 1000 * step, 1000)
        for start in range(1000 * step + 10, 1000 * step + 990, 20):
            trace.operator("aten::add", start, 10).launch("add", start + 2, 2)
    page = show(analyze(trace.write()))
    assert "As traced, the host is the limit" in page.text(".summary")
    text = page.text(".plan")
    assert "this profiler's own cost is unknown" in text
    assert "None of the changes" not in text


def test_the_roofline_gives_a_module_only_its_own_part_of_a_kernel(show):
    page = show(two_modules())
    assert "with 50% of the kernel time" in page.text("#roofline .caption")
    page.click("#tabs button", "Modules")
    page.click("#table .choice", "Linear")
    assert "with 15% of the kernel time" in page.text("#roofline .caption")
    assert [row["Time"] for row in page.chart_rows("roofline")] == ["30.0 µs"]
    assert "train.py:7" in page.text("#details")


def test_the_wheel_scrolls_the_page_over_a_chart(show, page_of):
    page = show(page_of("everything"))
    for pixels in 200, -200:
        page.point_at("timeline", 600, 30)
        before = page.js("scrollY")
        page.scroll_over("timeline", pixels)
        page.wait(f"(scrollY - {before}) / {pixels} > 0.9")
    assert not page.js("zooms.size")


def test_zooming_stops_before_a_chart_is_blank(show, page_of):
    page = show(page_of("streams"))
    page.find("#timeline .chart").send_keys("+" * 30)
    assert page.js("zooms.get('timeline').x[1] - zooms.get('timeline').x[0]") >= 2 * US


def test_a_double_click_on_a_kernel_shows_all(show, page_of):
    page = show(page_of("everything"))
    page.press("+", "ARROW_LEFT", on=page.find("#flame .chart"))
    assert page.js("zooms.has('flame') && Boolean(drawn.flame.at(600, 30).choices)")
    page.point_at("flame", 600, 30).double_click().perform()
    time.sleep(0.6)
    assert (page.js("zooms.size"), page.all("#details")) == (0, [])


def test_a_zoom_ends_with_its_rank(show, page_of):
    page = show(page_of("two GPUs"))
    page.choose("#view", "GPU 0")
    page.click("#flame [data-key='+']")
    page.choose("#view", "GPU 1")
    assert not page.js("zooms.size")


def test_a_gap_before_the_first_step_is_no_steps(show):
    """Set-up ends 50 ms before five steps, which each idle for 100 µs."""
    trace = Trace()
    trace.kernel("set_up", S - 51 * MS, MS)
    for start in range(S, S + 10 * MS, 2 * MS):
        trace.range("step", start - 1, start + 2 * MS - 2)
        trace.kernel("second", trace.kernel("first", start, 900 * US) + 100 * US, MS)
    assert [row["Idle"] for row in show(analyze(trace.write())).rows("#idle")] == ["100 µs"]


def test_the_idle_table_is_whole_and_the_timeline_says_what_it_leaves_out(show):
    """Each step has 1,600 ranges in 20 phases, and a gap before the kernel of each."""
    trace = Trace()
    for number in range(3 * 1600):
        start = S + number * 100 * US
        if number % 1600 == 0:
            trace.range("step", start - 2 * US, start + 160 * MS - 3 * US)
        trace.range(f"part_{'abcdefghijklmnopqrst'[number % 1600 // 80]}", start - US, start + 50 * US)
        trace.kernel("work", start, 40 * US)
    page = show(analyze(trace.write(), step="step"))
    assert len(page.rows("#idle")) == 20
    caption = page.text("#timeline .caption")
    assert all(re.search(f"Of 1,\\d+ {noun}, the longest 1,500 are drawn", caption) for noun in ("ranges", "gaps"))


@pytest.mark.parametrize("name", ["copy_train", "resnet50_train", "mlp_train"])
def test_the_critical_path_spans_the_typical_step(show, name):
    page = show(analyze(FIXTURES / "changes" / f"{name}.sqlite.gz"))
    step, path = page.js(
        "[view().timelines[0].ns, view().timelines[0].lanes.find((each) => each.kind === 'path').events]"
    )
    covered = sum(
        min(step, each["start"] + each["ns"]) - max(0, each["start"]) for each in path if each["start"] + each["ns"] > 0
    )
    assert covered == pytest.approx(step, rel=0.03)


def test_blanks_sort_last_and_a_search_keeps_the_order(show, analysed):
    """By ncu's counters, fma_chain<double> is nearer its peak than fma_chain<float>, and takes less time."""
    page = show(analysed("known_basic.sqlite.gz", "known_basic.csv.gz"))
    for _ in range(2):
        page.press("ENTER", on=page.find("#table th button", "Time"))
    assert page.js("document.activeElement.textContent") == "Time"
    page.find("#search").send_keys("FMA")
    assert [row["Kernel"] for row in page.rows("#table")] == ["fma_chain<double>", "fma_chain<float>"]

    page = show(two_modules())
    for _ in range(2):
        page.click("#table th button", "Bound")
        assert [row["Bound"] for row in page.rows("#table")] == ["latency", ""]


def test_the_top_names_the_ranks_and_the_straggler_and_no_finding_repeats(show):
    page = show(analyze(job(8, slow=3)))
    assert page.text(".job") == "8 ranks · the others wait for rank 3, a straggler"
    findings = [text.split(": ", 1)[-1][:25] for text in page.texts(".finding, .note")]
    assert len(findings) == len(set(findings))


def test_the_timeline_has_the_power_and_the_overview_says_which_steps_open(show, page_of):
    page = show(page_of("everything"))
    watts = [float(row["What"].split()[0]) for row in page.chart_rows("timeline") if row["Where"] == "Power"]
    assert 2 <= len(watts) <= 5  # a reading every 20 ms, in a step of 41 ms and what leads up to it
    assert all(500 < each < 700 for each in watts)  # the step has 24.5 J
    assert "a typical step and the slowest" in page.text("#overview .caption")


@pytest.mark.parametrize(
    ("name", "lacks"),
    [
        ("trace only", ["no power log", "no counters"]),
        ("PyTorch trace", ["no power log", "no counters"]),
        ("counters only", ["no trace"]),
    ],
)
def test_what_is_missing_is_said_once(show, page_of, name, lacks):
    text = show(page_of(name)).text("main")
    assert [text.count(lack) for lack in lacks] == [1] * len(lacks)
    assert "NVTX" not in text


def test_a_comparison_speaks_plainly_and_fits_a_phone(show):
    a = analyze(serial({(5,): 30})[0], output="resnet_with_a_slow_loader")
    Path("trace.sqlite").unlink()
    b = analyze(serial({(5,): 0}, kernel="other_kernel")[0], output="resnet_with_eleven_workers")
    cli("diff", a.path, b.path, "--page", "page.html")
    page = show(Path("page.html").absolute().as_uri(), width=400)
    text = page.text("#comparison")
    assert re.search(r"new kernels take 10.0 ms; kernels of 10.0 ms are gone; the GPU idles [\d.]+ ms less", text)
    assert "B no longer needs “" in text
    assert "host_work" not in text
    assert page.find("h1").size["height"] < 3.1 * page.js(
        "parseFloat(getComputedStyle(document.querySelector('h1')).lineHeight)"
    )


def test_the_scripts_format_as_the_terminal_does(show, page_of):
    page = show(page_of("counters only"))
    calls = ", ".join(f"units.{script}(...{list(arguments)})" for _, script, arguments, _ in CASES)
    assert page.js(f"[{calls}]") == [text for *_, text in CASES]
