"""The report page, in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest

import kpipe
from kpipe.analysis.simulation import traced_path
from pytorch_traces import MAIN, TorchTrace
from support import analyze, cli, needs_package, needs_program
from traces import MS, US, S, Trace, constant, power_log

pytestmark = [needs_package("playwright"), needs_program("chromium")]
RANGE = "(id) => drawn[id].option.xAxis.min"
# The place of a point of the roofline on the screen.
CENTRES = """() => {
    const place = document.querySelector("#roofline .chart"), { left, top } = place.getBoundingClientRect();
    const { x, y } = drawn.roofline.extent;
    const shown = view().points.filter((point) => point.intensity > x[0] && point.flops_per_s > y[0]);
    return shown.slice(0, 25).map((point) => {
        const value = [point.intensity, point.flops_per_s];
        const [x, y] = echarts.getInstanceByDom(place).convertToPixel({ gridIndex: 0 }, value);
        return [left + x, top + y, pointLabel(point)];
    });
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def show(browser):
    """Opens a run's page, or an address. It may raise no error, and ask for nothing but itself."""
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: "page.html" in request.url or trouble.append(request.url))

    def opened(run):
        page.goto(run if isinstance(run, str) else kpipe.report(run, output=Path("page.html").absolute()).as_uri())
        return page

    yield opened
    page.close()
    assert not trouble


def box_of(page, chart):
    page.locator(f"#{chart} .chart").evaluate("(chart) => chart.scrollIntoView({block: 'center'})")
    return page.locator(f"#{chart} .chart").bounding_box()


@pytest.mark.parametrize("width", [1280, 400])
def test_every_kind_of_run_works_by_keyboard(show, page_of, kind, width):
    page = show(page_of(kind))
    page.set_viewport_size({"width": width, "height": 800})
    page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
    charts, reached = page.locator(".chart:visible"), []
    assert charts.count() == {"counters only": 2, "trace only": 3, "two GPUs": 3}.get(kind, 4)
    while len(reached) < charts.count():
        page.keyboard.press("Tab")
        chart = page.evaluate(
            "document.activeElement.matches('.chart') && document.activeElement.closest('section').id"
        )
        assert page.evaluate("document.activeElement.id") != "search", "the focus passed a chart"
        if chart:
            reached.append(chart)
            assert len(page.get_attribute(f"#{chart} .chart", "aria-label")) > 80
            page.keyboard.press("+")
            assert page.evaluate("(id) => zooms[id].x[0] > drawn[id].extent.x[0]", chart)
            page.keyboard.press("0")
    for chart in reached:
        page.press(f"#{chart} summary", "Enter")
        page.wait_for_selector(f"#{chart} details td")
    page.press("#table .choice >> nth=0", "Enter")
    assert page.evaluate("document.activeElement.id") == "details"
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.closest('#table') !== null")
    assert not {"–", "undefined", "NaN", "null"} & set(page.inner_text("main").split())
    assert "`" not in page.inner_text("main")


def test_the_top_has_the_terminals_words(show, page_of, analysed):
    run = analysed("gpt2.sqlite.gz", "gpt2.csv.gz", "gpt2.power.csv.gz", "gpt2.pt.trace.json.gz")
    screen, page = " ".join(cli("show", run.path).stdout.split()), show(page_of("everything"))
    assert page.inner_text(".headline").split(" · ")[0] in screen
    assert " J" in page.inner_text(".fixes p")
    assert page.inner_text(".fixes p") in screen


def test_the_timeline_zooms_and_comes_back(show, page_of):
    page = show(page_of("everything"))
    box, whole = box_of(page, "timeline"), page.evaluate(RANGE, "timeline")
    x, y = box["x"] + box["width"] / 2, box["y"] + 30
    page.mouse.move(x, y)
    page.mouse.wheel(0, -100)
    page.wait_for_function("zooms.timeline")
    wheeled = page.evaluate(RANGE, "timeline")
    page.mouse.down()
    page.mouse.move(x + 100, y)
    page.mouse.up()
    dragged = page.evaluate(RANGE, "timeline")
    assert whole < wheeled < dragged
    page.set_viewport_size({"width": 900, "height": 700})
    page.click("text=The slowest")
    assert page.evaluate(RANGE, "timeline") == dragged
    page.click("#timeline >> text=Show all")
    assert page.evaluate(RANGE, "timeline") <= 0


def test_a_selection_holds_everywhere_and_in_the_url(show, page_of):
    page = show(page_of("everything"))
    page.click(".fixes .choice")
    assert "NewGELUActivation" in page.inner_text("#details")
    page.click("#tabs >> text=Modules")
    assert page.inner_text("#table [aria-pressed=true]") == "NewGELUActivation ×4"
    box = box_of(page, "flame")
    page.mouse.click(box["x"] + 10, box["y"] + box["height"] - 8)
    label = page.inner_text("#details h2")
    assert page.inner_text("#energy [aria-pressed=true]") == label
    assert all(
        part in page.inner_text("#details") for part in ("at::native", "models.py", "aten::mul [[", " J", "Of peak")
    )
    page.check("#alone")
    page.reload()
    page.click("#roofline summary")
    page.wait_for_selector("#roofline td")
    assert set(page.locator("#roofline td .choice").all_inner_texts()) == {label}
    page.go_back()
    page.go_back()
    assert page.inner_text("#details h2").startswith("Fuse")


def test_the_roofline_names_the_point_under_the_pointer_and_follows_its_filters(show, page_of):
    page = show(page_of("everything"))
    box_of(page, "roofline")
    for x, y, label in page.evaluate(CENTRES):
        page.mouse.move(x, y)
        assert page.inner_text("#roofline .tip b") == label
    page.select_option("#phase", "step/forward")
    page.select_option("#category", "gemm")
    assert page.inner_text("#roofline .legend") == "gemm"
    assert "of step/forward" in page.inner_text("#roofline .caption")


def test_every_view_follows_the_gpu(show, page_of):
    page, seen = show(page_of("two GPUs")), []
    for index in 0, 1:
        page.select_option("#view", index=index)
        parts = ".headline:visible", "#timeline .caption", "#flame .caption", "#idle", "#table"
        seen.append([page.inner_text(part) for part in parts])
    assert all(one != other for one, other in zip(*seen, strict=True))
    assert sorted("left" in texts[-1] for texts in seen) == [False, True]


def test_tables_sort_and_search(show, analysed):
    page = show(analysed("known_basic.sqlite.gz"))
    for _ in range(2):
        page.press("#table th:has-text('Time') button", "Enter")
    assert (page.inner_text("#table tbody td"), page.evaluate("document.activeElement.textContent")) == ("spin", "Time")
    page.fill("#search", "FMA")
    assert page.locator("#table tbody tr").count() == 2


def test_light_and_dark(show, page_of):
    page = show(page_of("counters only"))
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("html[data-theme=dark]")
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


@pytest.mark.parametrize(("name", "lack"), [("trace only", "no power log"), ("counters only", "no trace")])
def test_what_is_missing_is_said_once(show, page_of, name, lack):
    text = show(page_of(name)).inner_text("main")
    assert text.count(lack) == 1
    assert "NVTX" not in text


def test_a_comparison(show, analysed):
    a, b = analysed("train.sqlite.gz"), analysed("gpt2.sqlite.gz")
    cli("diff", a.path, b.path, "--page", "page.html")
    page = show(Path("page.html").absolute().as_uri())
    page.select_option("#view", index=1)
    page.click("#changes .choice")
    assert "41.0 ms" in page.inner_text(".summary:visible")
    assert "launches" in page.inner_text("#details")


def test_names_stay_text_and_whole(show):
    name, trace = "</script><img src=x onerror=document.title='run over'>{{7*7}}<!--`" + "x" * 900, Trace()
    trace.range(name, 0, 4 * S, flops=1e14, bytes=1e11, dtype="bf16")
    trace.kernel(name, trace.kernel(name, S, 1499 * MS) + 2 * MS, 1499 * MS)
    page = show(analyze(trace.write(), power_log(constant(500))))
    for chart in "timeline", "flame":
        box = box_of(page, chart)
        page.mouse.move(box["x"] + 200, box["y"] + 12 + 22 * (chart == "flame"))
        assert "<img" in page.inner_text(f"#{chart} .tip")
    page.click("#table .choice")
    assert page.inner_text("#details .name") == name
    assert (page.locator("img").count(), page.title()) == (0, "run · kpipe")


def test_a_run_with_thousands_of_long_names_fits(show):
    trace = Trace()
    for number in range(12_000):
        trace.kernel(
            f"k{number % 3000}<{'T, ' * 700}>", S + number * 10 * US, (1 + number % 7) * US, stream=number % 20
        )
    page = show(analyze(trace.write()))
    assert Path("page.html").stat().st_size < 4e6
    assert "drawn as one" in page.inner_text("#timeline .caption")


def test_the_path_of_a_step_that_was_not_replayed():
    """The host waits until 11 ms, and launches late at 20 ms. The kernel from 22 ms runs beside a longer one."""
    first, late, beside, last = [(a * MS, b * MS) for a, b in [(0, 10), (20, 30), (22, 25), (30, 35)]]
    found = traced_path.walk([first, late, beside, last], {20 * MS}, [11 * MS], 0)
    assert found == ([first, late, last], [(11 * MS, 20 * MS)])


def test_memory_is_stacked_by_kind_and_its_owners_follow_the_selection(show):
    trace = TorchTrace()
    for number, (name, size) in enumerate([("Linear", 30), ("Conv2d", 10)]):
        start, args = 100 * number, {"Device Type": 1, "Addr": number + 1, "Bytes": size * 10**6}
        trace.span("python_function", f"nn.Module: {name}_0", start + 10, 30).operator("aten::mm", start + 11, 20)
        trace.launch("gemm", start + 15, 5)
        trace.events.append({"ph": "i", "name": "[memory]", "pid": MAIN, "tid": MAIN, "ts": start + 13, "args": args})
    page = show(analyze(trace.write()))
    assert page.evaluate("drawn.memory.option.series[0].data.at(-1)[1]") == 40e6
    box = box_of(page, "memory")
    page.mouse.click(box["x"] + box["width"] - 30, box["y"] + box["height"] - 12)
    assert "Conv2d owns 10.0 MB of it" in page.inner_text("#memory .caption")
