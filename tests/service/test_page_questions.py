"""What the page shows is one request's photo, box and answer, whatever happens in between."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cave
from tests.support.browser import MESH, PHOTO, ROWS, drag, in_both_browsers, pixels, settle, upload
from tests.support.photos import blobs, encode, motorbike
from tests.support.servers import serving

pytestmark = pytest.mark.slow
ABOUT = ".explanation footer"
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


def opened(visit, service, refusals=(), **options):
    upload(page := visit(service, refusals, **options), encode(motorbike(), "JPEG"))
    settle(page)
    return page


def drag_on_photo(page, start=(0.3, 0.2), end=(0.7, 0.9)):
    x, y, width, height = page.locator(PHOTO).bounding_box().values()
    drag(page, *((x + across * width, y + down * height) for across, down in (start, end)))


def test_a_box_that_got_no_answer_is_not_shown_and_a_hung_request_ends(visit, service):
    page = opened(visit, service, ["ERR_FAILED"])
    before = pixels(page, PHOTO)
    page.route("**/classify?*", lambda route: route.abort(), times=1)
    drag_on_photo(page)
    expect(page.locator("#message")).to_contain_text("cannot be reached")
    assert np.array_equal(pixels(page, PHOTO), before)
    expect(page.locator(ABOUT)).to_contain_text("Whole photo")

    page.clock.install()
    for stop, words in (
        (lambda: page.click("#cancel"), "Cancelled"),
        (
            lambda: page.clock.fast_forward(70_000),
            "took too long",
        ),
    ):
        page.route("**/classify?*", lambda route: None, times=1)
        with page.expect_request("**/classify?*"):
            page.click("#retry")
        stop()
        expect(page.locator("#message")).to_contain_text(words)
    page.click("#retry")
    expect(page.locator(ABOUT)).to_contain_text("Box ")


def test_presses_and_bad_files_drop_nothing_that_is_on_its_way(visit, service):
    page, held = opened(visit, service, [415, "ERR_FAILED"]), []
    page.locator(ROWS).first.click()
    page.route("**/classify?*", lambda route: None, times=1)
    page.route("**/explain?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/classify?*"):
        upload(page, encode(motorbike().resize((600, 400)), "JPEG"), "second.jpg")
    with page.expect_request("**/explain?*"):
        page.get_by_role("button", name="Why not bicycle").click()
    expect(page.locator("h3")).to_have_text("Why not bicycle?")
    expect(page.locator(ABOUT)).to_contain_text("second.jpg")
    upload(page, b'{"not": "a photo"}', "notes.json")
    expect(page.locator("#message")).to_contain_text("notes.json is not a photo")
    held[0].abort()
    page.get_by_text("Finish this answer").click()
    settle(page)
    expect(page.get_by_role("img", name="heatmaps of: where motorbike beat")).to_be_visible()


@in_both_browsers
def test_hiding_shows_both_answers_and_can_be_undone(visit, service):
    page = opened(visit, service)
    original, name = (
        page.locator(".summary").inner_text(),
        page.locator(f"{ROWS} .name").first.inner_text(),
    )
    bar = page.locator(".bar").first
    pieces = "bar => [...bar.children].reduce((sum, each) => sum + each.offsetWidth, 0)"
    assert bar.evaluate(pieces) > 0.9 * bar.bounding_box()["width"]
    expect(page.locator("#objects")).to_contain_text("Only the motorbike")
    page.locator(".parts .hide").first.click()
    expect(page.locator(".whatif")).to_contain_text(f"With {name} hidden")
    expect(page.locator("#objects")).not_to_contain_text("Only")
    page.click("#tool-brush")
    drag_on_photo(page)
    expect(page.locator(".whatif")).to_contain_text(f"With {name}, a painted region hidden")
    expect(page.locator(".whatif")).to_contain_text("The originalmotorbike")
    page.click("#undo")
    expect(page.locator(".whatif")).to_contain_text(f"With {name} hidden")
    page.click("#undo")
    expect(page.locator(".summary")).to_have_text(original)


def test_a_small_object_is_found_and_then_shown_close_up(visit, service):
    photo = Image.new("RGB", (1200, 900), "white")
    photo.paste(motorbike().resize((300, 202)), (700, 500))
    page = visit(service)
    page.route(
        "**/classify?concepts=20*",
        lambda r: r.continue_(url=f"{r.request.url}&threshold=9"),
        times=1,
    )
    upload(page, encode(photo, "JPEG"))
    expect(page.locator(".summary")).to_contain_text("a closer look finds: motorbike")
    assert (pixels(page, PHOTO).min(axis=2) > 250).mean() > 0.8
    page.get_by_role("button", name="Only the motorbike").click()
    expect(page.locator(ABOUT)).to_contain_text("Box ")
    assert (pixels(page, PHOTO).min(axis=2) > 250).mean() < 0.7


def test_on_a_phone_a_swipe_scrolls_and_every_question_is_on_the_screen(visit, service):
    page = opened(visit, service, **PHONE)
    touch, area = page.context.new_cdp_session(page), page.locator(PHOTO).bounding_box()
    for kind, step in (
        ("touchStart", 0),
        *(("touchMove", n) for n in range(1, 6)),
        ("touchEnd", None),
    ):
        place = [] if step is None else [{"x": 100 + 8 * step, "y": area["y"] + 150 - 25 * step}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": place})
    page.wait_for_function("() => scrollY > 20")
    expect(page.locator(ABOUT)).to_contain_text("Whole photo")
    edges = "all => Math.max(...all.map(each => each.getBoundingClientRect().right))"
    assert page.locator(f".verdict select, {ROWS}").evaluate_all(edges) <= 360


def test_the_mesh_turns_to_a_hidden_concept_and_escape_lets_go_from_anywhere(visit, service):
    page = visit(service)
    page.evaluate("location.hash = 'atlas/car'")
    page.locator(".atlas .concept", has_text="tail light").first.click()
    expect(page.get_by_text("Reset view").last).to_be_visible()
    label = page.locator(".atlas canvas")
    page.wait_for_function(
        "() => !document.querySelector('.atlas canvas').ariaLabel.includes('320°')"
    )
    assert 90 <= int(label.get_attribute("aria-label").split("azimuth ")[1].split("°")[0]) <= 270
    page.locator("h1").click()
    page.keyboard.press("Escape")
    expect(page.locator(".atlas figcaption")).to_contain_text("most important")
    with page.context.expect_page():
        page.get_by_role("link", name="API").click()
    expect(page.locator(".atlas canvas")).to_be_visible()


def test_many_classes_get_a_menu_and_a_flat_model_shows_its_patches(visit, flat_bundle, rendered):
    with serving(cave.load(flat_bundle)) as client:
        page = visit(client)
        upload(page, (rendered / "photos/car35.png").read_bytes())
        settle(page)
        page.locator(".verdict button").first.click()
        settle(page)
        expect(page.locator(".mesh .examples img").first).to_be_visible()
        expect(page.locator(".parts .pair").first).to_be_visible()
        expect(page.locator(MESH)).to_be_hidden()

        described = client.get("/model").json()
        described["classes"] += [f"kind {number}" for number in range(78)]
        page.route("**/model?*", lambda route: route.fulfill(json=described))
        page.reload()
        page.get_by_role("link", name="Atlas").click()
        page.get_by_label("Class", exact=True).select_option("chair")
        expect(page.locator(".guide img").first).to_be_visible()
        page.close()  # or it would ask the stopped service for the rest


@pytest.mark.parametrize("route", ["classify", "explain", "preview"])
def test_the_reference_can_send_a_photo(visit, client, route):
    page = visit(client)
    page.goto(f"{client.base_url}/docs")
    block = page.locator(".opblock-post", has_text=f"/{route}").first
    block.locator(".opblock-summary-control").click()
    block.get_by_text("Try it out").click()
    assert block.locator(".parameter__name", has_text="model").count() == 1
    file = {"name": "a.png", "mimeType": "image/png", "buffer": encode(blobs(0))}
    block.locator("input[type=file]").set_input_files(file)
    with page.expect_response(f"**/{route}*") as sent:
        block.get_by_role("button", name="Execute").click()
    assert sent.value.status == 200


def test_the_reference_can_send_a_batch_with_an_empty_row(visit, client):
    page = visit(client)
    page.goto(f"{client.base_url}/docs")
    block = page.locator(".opblock-post", has_text="/batch").first
    block.locator(".opblock-summary-control").click()
    block.get_by_text("Try it out").click()
    while block.locator("input[type=file]").count() < 3:
        block.locator(".json-schema-form-item-add").click()
    for number in range(2):
        file = {"name": f"{number}.png", "mimeType": "image/png", "buffer": encode(blobs(number))}
        block.locator("input[type=file]").nth(number).set_input_files(file)
    block.get_by_role("button", name="Execute").click()
    expect(block.locator(".live-responses-table")).to_contain_text('"file": "1.png"')
    expect(block).not_to_contain_text("can't parse JSON")


def test_nothing_moves_when_the_objects_and_effects_come_or_a_row_is_lit(visit, service):
    page, held = visit(service), []
    page.route("**/classify?objects*", lambda route: held.append(route), times=1)
    with page.expect_request("**/classify?objects*"):
        upload(page, encode(motorbike(), "JPEG"))

    def places():
        return [
            each.bounding_box() for each in page.locator(f"{PHOTO}, .lists .concept:visible").all()
        ]

    before = places()
    held[0].continue_()
    settle(page)
    assert places() == before
    page.set_viewport_size({"width": 760, "height": 1400})
    page.get_by_role("button", name="Why not bicycle").click()
    expect(page.locator("h3")).to_have_text("Why not bicycle?")
    settle(page)
    before = places()
    page.locator(".lists .concept").first.hover()
    assert places() == before


def test_on_a_phone_a_hide_shows_its_result_and_the_brush_ends_with_the_photo(visit, service):
    page = opened(visit, service, **PHONE)
    page.click("#tool-brush")
    page.locator(".parts .hide").last.focus()
    page.keyboard.press("Enter")
    expect(page.locator(".whatif")).to_be_in_viewport(ratio=1)
    expect(page.locator("#undo")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(ROWS).first).to_be_focused()
    upload(page, encode(motorbike().resize((600, 400)), "JPEG"), "second.jpg")
    expect(page.locator("#tool-brush")).to_have_attribute("aria-pressed", "false")


@in_both_browsers
def test_a_row_promises_what_hide_does_and_the_colours_can_be_checked(visit, service):
    page = opened(visit, service)
    tinted_photo = pixels(page, PHOTO)
    page.click("#plain")
    assert np.abs(pixels(page, PHOTO) - tinted_photo).mean() > 5
    for _ in range(2):
        row = page.locator(".parts .line:has(.hide)").first
        promised = row.locator(".effect").inner_text().removeprefix("if hidden, ")
        row.locator(".hide").click()
        expect(page.locator(".whatif")).to_contain_text(f"motorbike {promised}")
        expect(page.locator(".parts .line:has(.hide) .effect").first).to_contain_text("if hidden")


def test_a_saved_file_says_what_was_asked_and_has_a_name_of_its_own(visit, service, tmp_path):
    page = opened(visit, service)
    page.get_by_text("Type a box").click()
    for side, value in ("Left", "50"), ("Right", "5000"):
        page.get_by_label(side, exact=True).fill(value)
    page.get_by_text("Look here").click()
    page.get_by_role("button", name="Why not bicycle").click()
    expect(page.locator("h3")).to_have_text("Why not bicycle?")
    settle(page)
    with page.expect_download() as download:
        page.click("#save-page")
    assert download.value.suggested_filename == "photo.why-not-bicycle-box-50-0-741-500.html"
    download.value.save_as(tmp_path / "saved.html")
    still = visit((tmp_path / "saved.html").as_uri(), java_script_enabled=False)
    expect(still.locator("h2")).to_contain_text("Why not bicycle?")
    expect(still.locator("main")).to_contain_text("Box 50, 0, 741, 500")
