"""The scorecard of a model of close-ups, on drawn discs: in answers, pictures and the page."""

import numpy as np
import pytest
from playwright.sync_api import expect

import cave
from cave.pictures.encoding import picture_in
from cave_training import evaluate, train
from tests.support.browser import PHOTO, settle, upload
from tests.support.engines import write_shallow_dinov2
from tests.support.photos import decode, encode
from tests.support.servers import serving
from tests.support.shapes import COLOURS, ODD, drawn, lay_out

pytestmark = pytest.mark.slow
BACKWARDS = "red\u202eder"


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    work = tmp_path_factory.mktemp("scorecard")
    write_shallow_dinov2(work / "backbone")
    for number, name in enumerate(["red", ODD, "yellow"]):
        lay_out(work / "data", name, range(100 * number, 100 * number + 8))
    changes = {"backbone": work / "backbone", "framing.size": 112, "epochs": 1, "reading": "object"}
    return train(work / "data", work / "discs", set=changes, work=work)


def has(uri, name):
    gaps = np.abs(np.asarray(picture_in(uri), int) - COLOURS[name]).max(axis=2)
    return (gaps < 45).mean() > 0.1


def test_words_and_pictures_are_of_this_photo_and_of_each_class(discs):
    why = discs.explain(drawn("red", 900), versus="yellow")
    first, widest = why.parts[0], why.contrast.parts[0]
    assert "red" in first.look and has(first.close_up, "red") and has(first.example, "red")
    assert has(widest.rival_example, "yellow") and not has(widest.rival_example, "red")
    assert "yellow" in widest.rival_look and "where a yellow's is usually yellow" in why.summary
    assert why.picture().width > why.picture().height

    # The words are of the pixels, and not of the class that they are taken for.
    pink = discs.classify(drawn("pink", 901), threshold=0)
    looks = [part.look or "" for part in pink.parts]
    assert "pink" in looks[0] and "red" not in str(looks) and pink.parts[0].close_up is None


def test_examples_reach_only_those_who_may_see_them(discs):
    photo = encode(drawn("red", 900))
    with serving(discs) as client:
        remote = cave.connect(str(client.base_url)).explain(photo, versus="auto")
        assert remote.parts == discs.explain(photo, versus="auto").parts
        proxied = {"content": photo, "headers": {"X-Forwarded-For": "192.0.2.1"}}
        answer = client.post("/explain?versus=yellow", **proxied).json()
        rows = answer["parts"] + answer["contrast"]["parts"]
        assert all(r["close_up"] and not (r["example"] or r.get("rival_example")) for r in rows)
        for how, shown in ({"content": photo}, True), (proxied, False):
            card = decode(client.post("/explain?versus=yellow&format=png", **how).content)
            yellow = np.abs(np.asarray(card, int) - COLOURS["yellow"]).max(axis=2) < 22
            assert (yellow.sum() > 8000) == shown


def test_a_report_shows_the_scorecard_of_a_mistake_and_no_override(discs, tmp_path):
    folder = lay_out(tmp_path / "tests", "yellow", [902])
    drawn("red", 903).save(folder / f"{BACKWARDS}.png")
    evaluate(discs, folder.parent, tmp_path / "report", measure="accuracy")
    page = (tmp_path / "report/report.html").read_text()
    assert 'title="The most alike from training"' in page
    assert "\u202e" not in page and "red\\u202eder" in page


def test_the_page_its_saved_files_and_the_field_guide(discs, visit, tmp_path):
    with serving(discs) as client:
        page = visit(client)
        upload(page, encode(drawn("red", 900)))
        settle(page)
        row = page.locator(".parts .concept").first
        expect(row.locator("img")).to_have_count(2)
        expect(row.locator(".look")).to_contain_text("red")
        assert page.locator(".explanation").inner_text().count("cave-train studio") == 1
        page.get_by_role("button", name="Why not yellow").click()
        expect(row.locator("img")).to_have_count(3)
        expect(row).to_contain_text("in yellow, usually yellow")
        settle(page)
        for kind in "picture", "page":
            with page.expect_download() as download:
                page.click(f"#save-{kind}")
            download.value.save_as(tmp_path / download.value.suggested_filename)
        assert decode(next(tmp_path.glob("*.png")).read_bytes()).width == 1280
        for scripts in True, False:
            saved = visit(next(tmp_path.glob("*.html")).as_uri(), java_script_enabled=scripts)
            expect(saved.locator(".parts .concept").first.locator("img")).to_have_count(3)

        page.set_viewport_size({"width": 390, "height": 740})
        tops = [page.locator(each).first.bounding_box()["y"] for each in (PHOTO, ".summary")]
        controls = page.locator("#explain button:visible, #explain select:visible").all()
        assert max(tops) < min(each.bounding_box()["y"] for each in controls)

        page.goto(f"{client.base_url}#atlas/red")
        page.select_option(".beside select", "yellow")
        expect(page.locator(".guide h2")).to_have_text(["red", "yellow"])
        ranked = sorted(discs.atlas("red").concepts, key=lambda facts: -facts.importance)
        names = page.locator(".guide .name").all_inner_texts()
        assert names[::2] == [facts.name for facts in ranked]
        expect(page.locator(".guide figure").nth(1)).to_contain_text("usually yellow")
        expect(page.get_by_text("3D-C").first).to_be_hidden()
