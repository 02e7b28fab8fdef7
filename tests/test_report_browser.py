"""The page in headless Chromium, driven over its DevTools pipe."""

import base64
import itertools
import json
import os
import shutil
import subprocess

import pytest

from tests.test_probes import probed_result
from tests.test_report import HOSTILE, timed_result
from trtflow.report.rendering import render_report

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs `chromium` on PATH, or its path in CHROMIUM")

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
# Of each piece of text, against the page: the lowest ratio, as WCAG defines it.
CONTRAST = """(() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => ((c / 255 + .055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
  const page = light(getComputedStyle(document.body).backgroundColor);
  const texts = [...document.body.querySelectorAll('*')].map(e => light(getComputedStyle(e).color));
  return [page, Math.min(...texts.map(text => Math.max(text / page, page / text)))];
})()"""


class Browser:
    def __init__(self, process, folder):
        self._process, self._folder, self._ids = process, folder, itertools.count(1)
        self._session, self._unread, self.events = {}, b"", []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Network.enable")

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has exited"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != request["id"]:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, page, width=1280, height=800, scheme="light", media="screen"):
        file = self._folder / f"{next(self._ids)}.html"
        file.write_text(page, "utf-8")
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)
        self.events.clear()
        self.call("Page.navigate", url=file.as_uri())
        while not any(event.get("method") == "Page.loadEventFired" for event in self.events):
            self._receive()

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")


def browse(folder):
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1 </dev/null', "sh", CHROMIUM, *FLAGS]
    command += ["--remote-debugging-pipe", f"--user-data-dir={folder / 'profile'}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process, folder)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    yield from browse(tmp_path_factory.mktemp("browser"))


def test_the_page_loads_nothing_else_and_names_stay_text(browser):
    browser.open(render_report(probed_result(HOSTILE) | {"error": HOSTILE}))
    requests = [event for event in browser.events if event.get("method") == "Network.requestWillBeSent"]
    assert len(requests) == 1
    assert browser.value("document.querySelectorAll('img, script').length") == 0
    assert browser.value("document.querySelector('h1').textContent") == HOSTILE


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (375, 812)])
def test_verdict_figures_and_findings_fit_the_first_screen(browser, width, height):
    browser.open(render_report(probed_result()), width, height)
    for part in (".verdict", ".highlights", ".findings", ".advice b"):
        assert 0 < browser.value(f"document.querySelector('{part}').getBoundingClientRect().bottom") <= height
    assert browser.value("document.querySelector('.bars rect').getBoundingClientRect().width") > 20


@pytest.mark.parametrize(("width", "media"), [(320, "screen"), (700, "print")])
def test_long_names_do_not_widen_the_page(browser, width, media):
    browser.open(render_report(probed_result("encoder_layer_" * 20)), width, media=media)
    assert browser.value("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("scheme", "media", "is_dark"), [("light", "screen", False), ("dark", "screen", True), ("dark", "print", False)]
)
def test_text_is_legible_in_light_dark_and_print(browser, scheme, media, is_dark):
    document = probed_result() | {"verdict": "failed", "older_engines": ["int8/model.plan"]}
    browser.open(render_report(document), scheme=scheme, media=media)
    page, contrast = browser.value(CONTRAST)
    assert (page < 0.5) == is_dark
    assert contrast >= 4.5


def test_print_shows_what_the_screen_folds_away(browser):
    visible = "[...document.querySelectorAll('table')].map(table => table.checkVisibility())"
    browser.open(render_report(timed_result()))
    assert not all(browser.value(visible))
    browser.open(render_report(timed_result()), media="print")
    assert all(browser.value(visible))
    assert base64.b64decode(browser.call("Page.printToPDF")["data"]).startswith(b"%PDF")


def test_ten_thousand_nodes_and_rows_make_a_small_page(browser):
    browser.open(render_report(timed_result(count=10_000)))
    # What a browser's time depends on, and unlike that time the same on a busy machine.
    assert browser.value("document.querySelectorAll('*').length") < 25_000
    assert browser.value("document.documentElement.scrollHeight") < 5000


def test_ten_thousand_layers_make_a_small_page_whose_charts_are_drawn(browser):
    browser.open(render_report(probed_result(layers=10_000)))
    assert browser.value("document.querySelectorAll('*').length") < 10_000
    assert "9,800 more rows" in browser.value("document.body.textContent")
    for mark in (".plot g line", ".histograms path", ".stack rect"):
        assert (
            browser.value(
                f"Math.max(...[...document.querySelectorAll('{mark}')].map(e => e.getBoundingClientRect().width))"
            )
            > 20
        )
