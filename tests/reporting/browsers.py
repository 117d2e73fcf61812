"""Drives a page in headless Chromium or Firefox, with the same few words for both."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import kpipe
from support import needs_package, needs_program, wait_until

PROGRAMS = {"chromium": ["chromium", "chromedriver"], "firefox": ["firefox-esr", "geckodriver"]}
# Gives a test's script the page's modules, under their names.
_WITH_MODULES = """
const done = arguments[arguments.length - 1];
const names = ["charts", "data", "state", "units", "zoom"];
Promise.all(names.map((name) => import(`kpipe/${name}.js`)))
    .then(([{ drawn }, { data }, { view }, units, { zooms }]) => (%s))
    .then(done, (error) => done(`failed: ${error}`));
"""


def needs_browser(name):
    return [needs_package("selenium"), *map(needs_program, PROGRAMS[name])]


@contextmanager
def started(name):
    from selenium import webdriver

    browser, driver = map(shutil.which, PROGRAMS[name])
    if name == "firefox":
        kind, options, service = webdriver.Firefox, webdriver.FirefoxOptions(), webdriver.FirefoxService(driver)
        flags = ["-headless"]
    else:
        kind, options, service = webdriver.Chrome, webdriver.ChromeOptions(), webdriver.ChromeService(driver)
        flags = ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-component-update"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
    options.binary_location, options.enable_bidi = browser, True
    for flag in flags:
        options.add_argument(flag)
    with kind(options, service) as driver:
        yield Page(driver)


class Page:
    """`trouble` collects the page's errors and messages."""

    def __init__(self, driver):
        self.driver, self.trouble = driver, []
        driver.script.add_javascript_error_handler(lambda error: self.trouble.append(error))
        driver.script.add_console_message_handler(lambda message: self.trouble.append(message))

    def open(self, run, width=1280, height=800):
        """Open a run's page, or an address."""
        address = run if isinstance(run, str) else kpipe.report(run, output=Path("page.html").absolute()).as_uri()
        self.driver.get("about:blank")
        self.resize(width, height)
        self.driver.get(address)
        self.wait("performance.getEntriesByName('drawn').length", with_modules=False)
        return self

    def resize(self, width, height):
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport={"width": width, "height": height})

    def js(self, expression):
        """Return the value of an expression, which may use `drawn`, `data`, `view`, `units` and `zooms`."""
        # A script of the driver's own does not see the page's import map in Firefox, so the page runs it.
        found = self.driver.execute_async_script(
            """
            const script = Object.assign(document.createElement("script"), { textContent: arguments[0] });
            document.head.append(script);
            window.asked(arguments[1]);
            """,
            f"window.asked = function () {{ {_WITH_MODULES % expression} }};",
        )
        assert not str(found).startswith("failed: "), found
        return found

    def wait(self, expression, with_modules=True):
        ask = self.js if with_modules else lambda text: self.driver.execute_script(f"return {text}")
        wait_until(lambda: ask(expression) or self.trouble, 20)
        assert not self.trouble

    def _of_each(self, selector, text, function):
        """Apply a function to each visible match, once the page has drawn what the last action has brought about."""
        script = f"""
            const [selector, text, done] = arguments;
            requestAnimationFrame(() => setTimeout(() => done([...document.querySelectorAll(selector)]
                .filter((each) => each.checkVisibility() && each.textContent.includes(text)).map({function}))));
        """
        return self.driver.execute_async_script(script, selector, text)

    def _of_first(self, selector, text, function):
        found = []
        wait_until(lambda: found.extend(self._of_each(selector, text, function)) or found, 20)
        return found[0]

    def all(self, selector, text=""):
        """Return the visible elements that match, and whose text has these words."""
        return self._of_each(selector, text, "(each) => each")

    def find(self, selector, text=""):
        return self._of_first(selector, text, "(each) => each")

    def texts(self, selector):
        return self._of_each(selector, "", "(each) => each.innerText.trim()")

    def text(self, selector):
        return self._of_first(selector, "", "(each) => each.innerText.trim()")

    def centre(self, element):
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def click(self, selector, text=""):
        self.centre(self.find(selector, text)).click()

    def choose(self, selector, text):
        self.find(selector).find_element("xpath", f"option[contains(., '{text}')]").click()

    def actions(self):
        from selenium.webdriver import ActionChains

        return ActionChains(self.driver, duration=0)

    def press(self, *keys, on=None):
        """Send keys to an element, or to what has the focus. A name such as TAB stands for that key."""
        from selenium.webdriver import Keys

        if on:
            self.driver.execute_script("arguments[0].focus()", on)
        self.actions().send_keys(*(getattr(Keys, key, key) for key in keys)).perform()

    def point_at(self, chart, x, y):
        """Move to a pixel of a chart, counted from the far edge if negative. Return the actions that may follow."""
        place = self.centre(self.find(f"#{chart} .chart"))
        width, height = place.size["width"], place.size["height"]
        offsets = round(x % width - width / 2), round(y % height - height / 2)
        self.actions().move_to_element_with_offset(place, *offsets).perform()
        return self.actions()

    def hover_exactly(self, chart, x, y):
        """Send a chart the pointer's move to a place between pixels, which the drivers would round."""
        script = """
            const [place, x, y] = arguments, { left, top } = place.getBoundingClientRect();
            place.dispatchEvent(new PointerEvent("pointermove", { clientX: left + x, clientY: top + y }));
        """
        self.driver.execute_script(script, self.find(f"#{chart} .chart"), x, y)

    def scroll_over(self, chart, pixels, with_ctrl=False):
        from selenium.webdriver import Keys
        from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

        actions = self.actions().key_down(Keys.CONTROL) if with_ctrl else self.actions()
        actions.scroll_from_origin(ScrollOrigin.from_element(self.find(f"#{chart} .chart")), 0, pixels)
        (actions.key_up(Keys.CONTROL) if with_ctrl else actions).perform()

    def rows(self, selector):
        """Return the first table's rows, each with its cells by their headings."""
        cells = "(table) => [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent.trim()))"
        headings, *rows = self._of_first(f"{selector} table", "", cells)
        return [dict(zip(headings, row, strict=True)) for row in rows]

    def chart_rows(self, chart):
        """Open a chart's table, and return its rows."""
        if not self.all(f"#{chart} details[open]"):
            self.click(f"#{chart} summary")
        return self.rows(f"#{chart} details")
