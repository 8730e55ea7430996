"""Start `pyscene annotate`, and use its page as a person would."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = ["disable-background-networking", "disable-component-update", "disable-sync"]


def find_browser():
    return next(filter(None, map(shutil.which, BROWSERS)), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    flags = [f"--{flag}" for flag in (*OFFLINE, "disable-gpu", "disable-quic", "no-first-run")]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_browser(), args=flags)


@contextmanager
def command(*arguments):
    """Yields the address that it prints. At the end it is killed, with no chance to tidy up."""
    line = [sys.executable, "-m", "pyscene.cli", "annotate", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


class Tab:
    """Points are (x, y) in the image's pixels, and hold while it is fitted to the window."""

    def __init__(self, browser, address, width=1280, height=760, **options):
        self.page = browser.new_page(viewport={"width": width, "height": height}, **options)
        self.errors, self.requests = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", self.errors.append)
        self.page.goto(address)
        self.wait()

    def wait(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.wait()

    def add_classes(self, *names):
        for name in names:
            count = self.page.locator("#classes li").count()
            self.page.fill("#new-class", name)
            self.page.keyboard.press("Enter")
            self.page.locator("#classes li").nth(count).wait_for()
        self.page.locator("#new-class").blur()

    def on_screen(self, *points):
        box = self.page.locator("#stage").bounding_box()
        width, height = map(int, self.page.text_content("#facts").split()[:3:2])
        zoom = min((box["width"] - 28) / width, (box["height"] - 28) / height)
        left = box["x"] + (box["width"] - width * zoom) / 2
        top = box["y"] + (box["height"] - height * zoom) / 2
        return [(left + x * zoom, top + y * zoom) for x, y in points]

    def stroke(self, *points, wait=True):
        first, *rest = self.on_screen(*points)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point)
        self.page.mouse.up()
        if wait:
            self.wait()

    def under(self, point):
        """What the page says of a pixel, such as "sky, predicted"."""
        self.page.mouse.move(*self.on_screen(point)[0])
        return self.page.text_content("#under").partition(" · ")[2]

    def milliseconds(self, name):
        """How long each "brush" or "open" took, until its overlay was drawn."""
        self.page.evaluate("new Promise(requestAnimationFrame)")
        return self.page.evaluate("n => performance.getEntriesByName(n).map(e => e.duration)", name)
