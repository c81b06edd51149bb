"""Correcting a model with a normal class, and its page, on drawn plates."""

from dataclasses import replace

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import cave
from cave_training import compare, edit
from tests.support.browser import PHOTO, pixels, settle, upload
from tests.support.engines import write_shallow_dinov2
from tests.support.photos import encode
from tests.support.plates import lay_out, plate, trained_on
from tests.support.servers import serving, studio

pytestmark = pytest.mark.slow


def stamped(seed):
    """A good plate with a maker's mark, which the model has never seen."""
    photo = plate("good", seed)[0]
    ImageDraw.Draw(photo).rectangle((14, 14, 40, 26), fill=(40, 60, 200))
    return photo


def passes(model, photo):
    return model.classify(photo).decision.outcome == "pass"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    write_shallow_dinov2(folder / "backbone")
    return folder


@pytest.fixture(scope="module")
def line(work):
    return trained_on(lay_out(work / "data", {"good": 12}), work)


def test_lessons_hold_and_let_no_other_defect_pass(line, tmp_path):
    lessons = lay_out(tmp_path / "lessons", {"good": 0, "scratch": 0})
    stamped(500).save(lessons / "good/stamped.png")
    faint = plate("good", 501)[0]
    ImageDraw.Draw(faint, "RGBA").line((50, 40, 90, 70), (255, 255, 255, 14), 1)
    faint.save(lessons / "scratch/faint.png")
    assert passes(line, faint) and not passes(line, stamped(500))

    taught = edit(line, tmp_path / "taught", teach=lessons)
    assert passes(taught, stamped(500)) and not passes(taught, faint)
    defects = [plate(kind, seed)[0] for kind in ("hole", "rust") for seed in range(510, 516)]
    assert not any(passes(taught, photo) for photo in defects)
    assert sum(passes(taught, plate("good", seed)[0]) for seed in range(520, 530)) >= 8


def test_compare_fails_a_model_that_passes_more_defects_of_unknown_kinds(line, tmp_path):
    lax = cave.load(line.bundle.folder)
    head = lax.engine.head
    weights = head.weights | {"novelty": head.weights["novelty"] * [1, 100]}
    lax.engine = replace(lax.engine, head=replace(head, weights=weights))
    tests = lay_out(tmp_path / "tests", {"good": 4, "hole": 3, "rust": 3}, 1000)
    found = compare(line, lax, tests, tmp_path / "compared")
    assert found.verdict == "worse" and found.classes["rust"].broken == 3
    assert "Of 6 defects, the old one passes 0 and the new one 6." in found.summary


def test_data_calibrates_it_with_all_of_its_photos(line, tmp_path):
    data = lay_out(tmp_path / "data", {"good": 12, "hole": 12}, 2000)
    model = edit(line, tmp_path / "calibrated", data=data)
    assert model.bundle.manifest.figures["escaped.held-out"]["photos"][1] == 12
    assert model.classify(plate("hole", 1)[0]).decision.miss_rate == 0.1


def test_the_page_shows_no_decision_that_does_not_hold(line, visit):
    with serving(line) as client:
        page = visit(client, refusals=[400, 415, "ERR_FAILED"])
        outcome, menu = page.locator(".outcome"), page.locator("#alarms select")
        upload(page, encode(plate("good", 600)[0]))
        settle(page)
        expect(outcome).to_have_text("pass")
        assert pixels(page, PHOTO).std(axis=2).max() < 2  # The plate is grey, and not painted.

        menu.select_option("0.01")
        expect(page.locator(".summary")).to_contain_text("false alarm rate of 1%")
        settle(page)
        page.route("**/classify?*", lambda route: route.abort())
        menu.select_option("0.2")
        expect(page.locator("#message")).to_be_visible()
        expect(menu).to_have_value("0.01")
        page.unroute("**/classify?*")
        upload(page, b"no photo")
        expect(page.locator("#message")).to_contain_text("not a photo")
        expect(outcome).to_be_hidden()

        page.reload()
        upload(page, encode(plate("hole", 601)[0]))
        expect(outcome).to_have_text("reject")
        expect(menu).to_have_value("0.01")
        expect(page.locator(".findings li")).to_contain_text("px in area")
        page.locator(".hide").first.click()
        expect(page.locator(".verdict h2")).to_contain_text("this is no decision")
        expect(outcome).to_have_count(0)


def test_the_studio_takes_a_false_alarm_and_a_defects_place(line, work, visit):
    new = lay_out(work / "new", {"unsorted": 0})
    stamped(700).save(new / "unsorted/stamped.png")
    Image.new("RGB", (60_000, 16)).save(new / "strip.png")
    with studio(line.bundle.folder, work / "data", work) as address:
        page = visit(address)
        expect(page.locator("#accuracy")).to_contain_text("of 12 good photos pass")
        page.click("nav [href='#new']")
        page.fill("#folder", str(new))
        page.press("#folder", "Enter")
        expect(page.locator("#folders")).to_contain_text("the limit is 100")
        page.get_by_role("button", name="Look closer").click()
        expect(page.locator("#sentence")).to_contain_text("reject")
        page.click("#fine")
        expect(page.locator("#sentence")).to_contain_text("decision is to pass")
        page.locator("#photo canvas").click()
        page.click("#defect")
        expect(page.locator("#sentence")).to_contain_text("decision is to reject")
