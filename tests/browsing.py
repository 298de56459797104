"""Headless Chromium on a real server. SRDA_SCREENSHOTS names a folder for pictures of the page."""

import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import services
from tests.support import png

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
FLAGS += ["--use-fake-device-for-media-stream"]
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=services.browser(), args=FLAGS)


@contextmanager
def opened(browser, url, view="", **options):
    """A tab, which must raise no error and ask nothing of any other server."""
    with browser.new_context(**{"viewport": DESKTOP} | options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: url in sent.url or faults.append(sent.url))
        page.goto(f"{url}/#{view}")
        yield page
        assert not faults


def go(page, view):
    page.evaluate("view => { location.hash = view }", view)


def files(kind, seeds):
    return [file(f"{kind}{seed}.png", png(kind, seed)) for seed in seeds]


def file(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def choose(page, chosen):
    page.set_input_files("main input[accept]", chosen)


def drop(page, *paths):
    """As from a file manager: the browser reads the folders itself."""
    zone, session = page.locator(".drop").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        event = {"type": step, "x": zone["x"] + 20, "y": zone["y"] + 20, "data": data}
        session.send("Input.dispatchDragEvent", event)


def button(within, name):
    return within.get_by_role("button", name=name)


def press(within, name):
    button(within, name).click()


def said(page, text):
    """The newest message that holds the text."""
    message = page.locator("#messages li", has_text=text).first
    expect(message).to_be_visible()
    return message


def shown(pictures):
    """The first of these has been decoded, and is no broken image."""
    expect(pictures.first).not_to_have_js_property("naturalWidth", 0)


def fits(page, name):
    """Nothing sticks out sideways on a phone, and its controls are big enough for a finger."""
    heights = """() => [...document.querySelectorAll("button, select, input:not([type=checkbox])")]
        .filter((each) => each.checkVisibility()).map((each) => each.offsetHeight)"""
    for size in (PHONE, DESKTOP):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
        assert size is DESKTOP or min(page.evaluate(heights), default=44) >= 44, name
        if folder := os.environ.get("SRDA_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{size['width']}.png", full_page=True)
