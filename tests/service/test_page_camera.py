"""The page's camera, with Chromium's fake one, and with its cache of pages switched on."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.browser import settle

pytestmark = pytest.mark.slow
FAKE = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@pytest.fixture(scope="module")
def browser(playwright):
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    cached = {"ignore_default_args": ["--disable-back-forward-cache"]}
    with playwright.chromium.launch(executable_path=path, args=FAKE, **cached) as launched:
        yield launched


def opened(page):
    page.click("#use-camera")
    expect(page.locator("#viewfinder")).to_be_visible()
    page.evaluate(
        "() => { window.track = document.querySelector('video').srcObject.getTracks()[0] }"
    )


def test_it_answers_live_one_frame_at_a_time_and_takes_a_photo(visit, client):
    page, held = visit(client, refusals=["ERR_FAILED"]), []
    opened(page)
    page.route("**/classify?*", lambda route: held.append(route))
    page.click("#live")
    for count in 1, 2, 3:
        while len(held) < count:
            page.wait_for_timeout(20)
        page.wait_for_timeout(100)
        assert len(held) == count
        if count < 3:
            held[-1].continue_()
    expect(page.locator("#seen h2")).to_be_visible()
    held[-1].abort()
    expect(page.locator("#message")).to_contain_text("cannot be reached")
    expect(page.locator("#seen")).to_be_empty()
    page.unroute("**/classify?*")
    page.click("#shoot")
    settle(page)
    expect(page.locator(".explanation footer")).to_contain_text("camera.jpg")
    assert page.evaluate("track.readyState") == "ended"


def test_leaving_the_page_stops_the_camera_and_back_finds_it_working(visit, client):
    page = visit(client, refusals=[404])  # The other page has no icon.
    opened(page)
    # Playwright cannot drive a page that comes from the cache, so the page reports on itself.
    page.evaluate("""() => addEventListener("pageshow", async ({ persisted }) => {
        const before = [persisted, track.readyState, document.querySelector("#viewfinder").hidden];
        await document.querySelector("#use-camera").onclick();
        const { readyState } = document.querySelector("video").srcObject.getTracks()[0];
        await fetch(`healthz?seen=${[...before, readyState]}`);
    })""")
    page.goto(f"{client.base_url}/healthz")
    with page.context.expect_event("request", lambda request: "seen=" in request.url) as seen:
        page.evaluate("history.back()")
    assert seen.value.url.endswith("seen=true,ended,true,live")
