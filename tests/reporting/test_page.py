"""The report page as a whole, in Chromium and Firefox: keys, zoom, the selection, and awkward names."""

from pathlib import Path

import pytest

from support import analyze, cli
from traces import MS, US, S, Trace, constant, power_log

RANGE = "drawn.timeline.option.xAxis.min"
# The pixels of the roofline's largest points.
CENTRES = """view().points
    .filter((point) => point.intensity > drawn.roofline.extent.x[0] && point.flops_per_s > drawn.roofline.extent.y[0])
    .slice(0, 25).map((point) => {
        const chart = echarts.getInstanceByDom(document.querySelector("#roofline .chart"));
        const pixel = chart.convertToPixel({ gridIndex: 0 }, [point.intensity, point.flops_per_s]);
        const label = data.runs[0].names.find((each) => each.kernel_id === point.kernel_id)?.label;
        return [point.range_name ?? label, ...pixel];
    })"""
CHARTS = {"everything": 5, "PyTorch trace": 5, "counters only": 2, "snapshot": 1}


@pytest.mark.parametrize("width", [1280, 400])
def test_every_kind_of_run_works_by_keyboard(show, page_of, kind, width):
    page, reached = show(page_of(kind), width), []
    assert page.js("document.documentElement.scrollWidth <= innerWidth")
    assert len(page.all(".chart")) == CHARTS.get(kind, 3)
    while len(reached) < CHARTS.get(kind, 3):
        page.press("TAB")
        assert page.js("document.activeElement.id") != "search", "the focus passed a chart"
        if chart := page.js("document.activeElement.matches('.chart') && document.activeElement.closest('section').id"):
            reached.append(chart)
            assert len(page.js("document.activeElement.ariaLabel")) > 80
            page.press("+")
            assert page.js(f"zooms.get('{chart}').x[0] > drawn.{chart}.extent.x[0]")
            page.press("0", "TAB", "ENTER")
            assert page.rows(f"#{chart} details")
            page.press("ENTER")  # or else the focus would go through all of its rows
    if not page.all("#table .choice"):
        page.chart_rows(reached[-1])
    page.press("ENTER", on=page.all("main .choice[data-select]")[-1])
    assert page.js("document.activeElement.id") == "details"
    page.press("ESCAPE")
    assert not page.all("#details")
    assert page.js("document.activeElement.matches('main .choice')")
    assert not {"–", "undefined", "NaN", "null", "None"} & set(page.text("main").replace("None of", "").split())
    assert "`" not in page.text("main")


def test_the_top_has_the_terminals_words(show, page_of, analysed):
    run = analysed("gpt2.sqlite.gz", "gpt2.csv.gz", "gpt2.power.csv.gz", "gpt2.pt.trace.json.gz")
    screen, page = " ".join(cli("show", run.path).stdout.split()), show(page_of("everything"))
    assert " J" in page.text(".fixes p")
    assert all(words in screen for words in (page.text(".fixes p"), *page.texts(".summary p")[:2]))


def test_the_timeline_zooms_and_comes_back(show, page_of):
    page = show(page_of("everything"))
    whole = page.js(RANGE)
    page.point_at("timeline", 600, 30)
    page.scroll_over("timeline", -100, with_ctrl=True)
    page.wait("zooms.has('timeline')")
    wheeled = page.js(RANGE)
    page.point_at("timeline", 600, 30).click_and_hold().move_by_offset(100, 0).release().perform()
    dragged = page.js(RANGE)
    assert whole < wheeled < dragged
    page.resize(900, 700)
    page.click("#steps button", "The slowest")
    assert page.js(RANGE) == dragged
    page.click("#timeline button", "Show all")
    assert page.js(RANGE) <= 0


def test_a_selection_holds_everywhere_and_in_the_url(show, page_of):
    page = show(page_of("everything"))
    page.click(".fixes .choice")
    assert "NewGELUActivation" in page.text("#details")
    page.click("#tabs button", "Modules")
    assert page.text("#table [aria-pressed=true]") == "NewGELUActivation ×4"
    page.point_at("flame", 10, -8).click().perform()
    label = page.text("#details h2")
    assert page.text("#energy [aria-pressed=true]") == label
    assert all(part in page.text("#details") for part in ("at::native", "models.py", "aten::mul [[", " J", "Of peak"))
    page.click("#alone")
    page.driver.refresh()
    assert {row["Kernel"] for row in page.chart_rows("roofline")} == {label}
    page.driver.back()
    page.driver.back()
    assert page.find("#details h2", "Fuse")


def test_the_roofline_names_the_point_under_the_pointer_and_follows_its_filters(show, page_of):
    page = show(page_of("everything"))
    for label, x, y in page.js(CENTRES):
        page.hover_exactly("roofline", x, y)
        assert page.text("#roofline .tip b") == label
    page.choose("#phase", "step/forward")
    page.choose("#category", "gemm")
    assert page.text("#roofline .legend") == "gemm"
    assert "of step/forward" in page.text("#roofline .caption")


def test_every_view_follows_the_gpu(show, page_of):
    page, seen = show(page_of("two GPUs")), []
    for gpu in 0, 1:
        page.choose("#view", f"GPU {gpu}")
        seen.append(
            [page.text(part) for part in (".headline", "#timeline .caption", "#flame .caption", "#idle", "#table")]
        )
    assert all(one != other for one, other in zip(*seen, strict=True))
    assert sorted("left" in texts[-1] for texts in seen) == [False, True]


def test_light_and_dark(show, page_of):
    page, colours = show(page_of("counters only")), set()
    if page.driver.name == "chrome":  # Firefox's driver cannot change the system's theme
        for theme in "dark", "light":
            features = [{"name": "prefers-color-scheme", "value": theme}]
            page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
            assert page.find(f"html[data-theme={theme}]")
    for _ in range(2):
        page.click("#theme")
        colours.add(page.js("getComputedStyle(document.body).backgroundColor"))
    assert colours == {"rgb(255, 255, 255)", "rgb(20, 23, 28)"}


def test_a_comparison(show, analysed):
    a, b = analysed("train.sqlite.gz"), analysed("gpt2.sqlite.gz")
    cli("diff", a.path, b.path, "--page", "page.html")
    page = show(Path("page.html").absolute().as_uri())
    page.choose("#view", "B: ")
    page.click("#changes .choice")
    assert "41.0 ms" in page.text(".summary")
    assert "launches" in page.text("#details")


def test_names_stay_text_and_whole(show):
    name, trace = "</script><img src=x onerror=document.title='run over'>{{7*7}}<!--`" + "x" * 900, Trace()
    trace.range(name, 0, 4 * S, flops=1e14, bytes=1e11, dtype="bf16")
    trace.kernel(name, trace.kernel(name, S, 1499 * MS) + 2 * MS, 1499 * MS)
    page = show(analyze(trace.write(), power_log(constant(500))))
    for chart in "timeline", "flame":
        page.point_at(chart, 200, 12 + 22 * (chart == "flame"))
        assert "<img" in page.text(f"#{chart} .tip")
    page.click("#table .choice")
    assert page.text("#details .name") == name
    assert (page.js("document.images.length"), page.driver.title) == (0, "run · kpipe")


def test_a_run_with_thousands_of_long_names_fits(show):
    trace = Trace()
    for number in range(12_000):
        trace.kernel(
            f"k{number % 3000}<{'T, ' * 700}>", S + number * 10 * US, (1 + number % 7) * US, stream=number % 20
        )
    page = show(analyze(trace.write()))
    assert Path("page.html").stat().st_size < 4e6
    assert "drawn as one" in page.text("#timeline .caption")
