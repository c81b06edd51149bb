"""The page, in the system's Chromium or Firefox."""

import base64
import hashlib
import shutil
from unittest import mock

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from cave.pictures.palette import rgb
from tests.support.photos import decode
from tests.support.servers import serving

expect.set_options(timeout=30_000)
in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox-esr"], indirect=True)
# Firefox's own build cannot emulate these preferences.
_USUAL = dict.fromkeys(("color_scheme", "reduced_motion", "forced_colors", "contrast"), "null")
_USUAL["viewport"] = {"width": 1280, "height": 900}
PHOTO, MESH, ROWS = ".photo canvas", ".mesh .stage canvas", ".parts .concept"


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def browser(playwright, request):
    name = getattr(request, "param", "chromium")
    if not (path := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    kind, channel = (
        (playwright.chromium, None) if name == "chromium" else (playwright.firefox, "moz-firefox")
    )
    with kind.launch(executable_path=path, channel=channel) as launched:
        yield launched


@pytest.fixture(scope="module")
def service(model):
    """The page sends the same few photos again and again, so their features are remembered."""
    extractor, known = model.engine.extractor, {}
    extract = extractor.extract

    def remembered(images):
        if (key := hashlib.sha256(np.stack(images)).digest()) not in known:
            known[key] = extract(images)
        return known[key]

    with mock.patch.object(extractor, "extract", remembered), serving(model) as client:
        yield client


@pytest.fixture
def visit(browser):
    """Opens pages, and fails on a console error or a request to anywhere else."""
    faults, pages = [], []

    def visit(where, refusals=(), **options):
        url = str(getattr(where, "base_url", where))
        page = browser.new_page(**_USUAL | options)
        pages.append(page)

        def logged(message):  # Chromium itself logs each refusal that a test provokes
            if message.type == "error" and not any(str(s) in message.text for s in refusals):
                faults.append(message.text)

        page.on("console", logged)
        page.on("pageerror", lambda error: faults.append(error))
        own = url, "data:", "blob:"
        page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults


def upload(page, content, name="photo.jpg"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": content})


def settle(page):
    expect(page.locator("#save-page")).to_be_enabled()
    expect(page.locator("#progress")).to_be_empty()


def pixels(page, selector):
    url = page.locator(selector).evaluate(
        "async c => { await new Promise(requestAnimationFrame); return c.toDataURL(); }"
    )
    return np.asarray(decode(base64.b64decode(url.partition(",")[2])).convert("RGB"), float)


def tinted(picture, index):
    """How many pixels have a concept's hue."""
    chroma, wanted = picture - picture.mean(axis=2, keepdims=True), rgb(index) - rgb(index).mean()
    lengths = np.linalg.norm(chroma, axis=2)
    return int(
        ((lengths > 35) & (chroma @ wanted > 0.985 * lengths * np.linalg.norm(wanted))).sum()
    )


def drag(page, start, end):
    page.mouse.move(*map(float, start))
    page.mouse.down()
    page.mouse.move(*map(float, end), steps=3)
    page.mouse.up()
