"""The real page, in headless Chromium."""

import errno
import re

import numpy as np
import pytest
import tifffile

import pyscene
from pyscene.annotate import picture, storage
from tests.annotate.browser import Tab, chromium, command, find_browser
from tests.annotate.painting import (
    BALL,
    GROUND,
    SKY,
    add_classes,
    edit,
    ids,
    scene,
    scribble,
    write_scenes,
)
from tests.scenes import LANDSCAPE

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright").expect
expect.set_options(timeout=30_000)
pytestmark = pytest.mark.skipif(
    not find_browser(), reason="needs chromium or google-chrome on PATH"
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, serve):
    """Opens a tab on an address or a session. It must raise no error and ask no other server."""
    tabs = []

    def visit(target):
        if not isinstance(target, str):
            app, port = serve(target)
            target = f"http://127.0.0.1:{port}/{app.token}/"
        tabs.append(Tab(browser, target, 1120, 600))
        return tabs[-1]

    yield visit
    for tab in tabs:
        assert tab.errors == []
        assert {url.split("/")[2] for url in tab.requests} == {tab.page.url.split("/")[2]}
        tab.page.close()


def color(tab, canvas, point):
    """RGBA, at a point of the image."""
    script = """(canvas, [x, y]) => {
        const { left, top } = canvas.getBoundingClientRect();
        return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
    }"""
    return tab.page.locator(canvas).evaluate(script, list(tab.on_screen(point)[0]))


def test_from_nothing_to_a_dataset_with_a_kill_in_between(visit, start, photos, masks, tiny):
    with command(photos, "-o", masks, "--backbone", tiny["backbone"]) as address:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{32}/", address)
        tab = visit(address)
        tab.add_classes(*LANDSCAPE)
        tab.press("]")
        for key, points in zip("123", [SKY, GROUND, BALL], strict=True):
            tab.press(key)
            tab.stroke(*points)
        assert [tab.under(point) for point in [SKY[0], (20, 55), (80, 30)]] == [
            *("sky, labelled", "ground, predicted", "ball, predicted")
        ]
        assert np.allclose(color(tab, "#overlay", (20, 25)), [0x62, 0xB8, 0xFF, 102], atol=3)
        expect(tab.page.locator("#saved")).to_have_text("Saved")
    tab.stroke((100, 10), (110, 10), wait=False)
    expect(tab.page.locator("#alert")).to_contain_text("NOT saved")

    tab = visit(start())
    assert [tab.under(point) for point in [BALL[0], (105, 10)]] == [
        "ball, labelled",
        "sky, predicted",
    ]
    tab.press("Control+z")
    assert tab.under(BALL[0]) != "ball, labelled"
    tab.press("Control+Shift+z", "Enter")
    expect(tab.page.locator("#name")).to_have_text("b.png")
    expect(tab.page.locator("#images .accepted")).to_have_text("a.png")
    tab.page.reload()
    expect(tab.page.locator("#name")).to_have_text("b.png")
    ((_, _, labels),) = pyscene.open_dataset(masks)
    assert (labels == scene()[1]).mean() > 0.98


def test_the_tools_and_their_keys(visit, session, masks):
    scribble(session)
    tab = visit(session)
    tab.press("p", "2")
    for corner in [(5, 20), (25, 20), (25, 30), (60, 30)]:
        tab.stroke(corner)
    tab.press("Backspace", "Enter")
    assert [ids(masks / "a.png")[y, x] for x, y in [(22, 22), (35, 28)]] == [1, 255]
    tab.press("e", "]")
    tab.stroke((22, 22))
    assert ids(masks / "a.png")[22, 22] == 255
    tab.press("f", "3")
    tab.stroke((80, 30))
    assert ids(masks / "a.png")[50, 80] == 2

    tab.press("w")
    tab.stroke((20, 60))
    expect(tab.page.locator("#why li").first).to_contain_text("ground")
    tab.press("ArrowUp", "ArrowUp")
    assert color(tab, "#overlay", (20, 60))[3] == 153
    tab.press("u", "o")
    assert color(tab, "#overlay", (20, 60))[3] < 153
    tab.press("2", "t")
    assert color(tab, "#overlay", (20, 60))[3] == 0
    assert (tab.page.is_checked("#doubt"), tab.page.is_checked("#outlines")) == (True, False)


def test_a_stroke_lands_under_the_pointer_after_a_pinch_and_a_pan(visit, start, masks, monkeypatch):
    monkeypatch.setattr(picture, "PREVIEW_PIXELS", 60 * 40)
    add_classes(session := start())
    tab = visit(session)
    mouse, ((x, y),) = tab.page.mouse, tab.on_screen((30.5, 20.5))
    mouse.move(x, y)
    with tab.page.expect_request(lambda request: '"crop":[' in (request.post_data or "")):
        tab.page.keyboard.down("Control")
        for _ in range(4):
            mouse.wheel(0, -25)
        tab.page.keyboard.up("Control")
        mouse.wheel(-40, -30)
    tab.press("[", "[", "[")
    mouse.click(x + 40, y + 30)
    tab.wait()
    assert np.argwhere(ids(masks / "a.png") != 255).tolist() == [[20, 30]]
    mouse.move(x + 41, y + 30)
    assert tab.page.text_content("#under") == "30, 20 · sky, labelled"


def test_a_full_disk_is_plain_and_the_strokes_wait_for_room(visit, session, masks, monkeypatch):
    def refuse(path, *_):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    tab = visit(session)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "write", refuse)
        tab.stroke(*SKY, wait=False)
        tab.stroke(*GROUND, wait=False)
        expect(tab.page.locator("#alert")).to_contain_text(re.compile("2 edits are NOT.*No space"))
        expect(tab.page.locator("#saved")).to_have_text("Not saved")
    tab.wait()
    expect(tab.page.locator("#alert")).to_be_hidden()
    assert ids(masks / "a.png")[[11, 69], 30].tolist() == [0, 0]


def test_a_tab_follows_another_and_says_when_it_was_too_late(visit, session, masks):
    tab = visit(session)
    with tab.page.expect_response("**/overlay"):
        edit(session, "brush", 0, 0, SKY, 3)
    tab.wait()
    assert tab.under(SKY[0]) == "sky, labelled"

    def get_in_first(route):
        edit(session, "brush", 0, 1, GROUND, 3)
        route.continue_()

    tab.page.route("**/brush", get_in_first)
    tab.stroke(*GROUND)
    expect(tab.page.locator("#alert")).to_contain_text("changed elsewhere")
    assert tab.under(GROUND[0]) == "ground, labelled"


def test_names_stay_text_and_classes_can_be_changed(visit, start, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    tab = visit(session := start(write_scenes(tmp_path / "odd", [f"{name}.png"])))
    tab.add_classes("sky")
    tab.press("r")
    tab.page.keyboard.type(name)
    tab.press("Enter")
    tab.page.locator("#classes [type=color]").fill("#ff00ff")
    tab.page.wait_for_selector("#classes [data-saved='#ff00ff']")
    tab.stroke(*SKY)
    assert session.state()["classes"] == [{"name": name, "color": "#ff00ff"}]
    assert tab.under(SKY[0]) == f"{name}, labelled"
    expect(tab.page.locator("#images")).to_have_text(f"{name}.png")
    assert tab.page.locator("img").count() == 1  # the logo


def test_a_band_can_be_shown_alone(visit, start, tmp_path):
    bands = np.full((80, 120, 5), 500, np.uint16)
    bands[:, :60, 0] = bands[:, 60:, 4] = 4000
    (tmp_path / "tiles").mkdir()
    tifffile.imwrite(tmp_path / "tiles/a.tif", bands, planarconfig="contig")
    tab = visit(start(tmp_path / "tiles"))
    for band, bright in (("0", 0), ("4", 1)):
        tab.page.select_option("#band-mode", band)
        tab.wait()
        greys = [color(tab, "#picture", (x, 40))[0] for x in (30, 90)]
        assert greys[bright] > 200 > 50 > greys[1 - bright]


def test_labelling_shows_progress_and_can_be_stopped(visit, session):
    scribble(session)
    tab = visit(session)
    tab.page.click("#label")
    expect(tab.page.locator("#job progress")).to_be_visible()
    tab.page.click("#job button")
    expect(tab.page.locator("#job p")).to_have_text("Stopped.")
