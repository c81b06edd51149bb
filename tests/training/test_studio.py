"""The studio, in a browser, on drawn discs of which one class has a sticker."""

import hashlib
import json
import re
import shutil
from contextlib import contextmanager

import httpx2 as httpx
import pytest
from playwright.sync_api import expect

import cave
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_training import api, train
from cave_training.edits.log import EditLog
from cave_training.errors import DataError
from tests.support import forked
from tests.support.engines import write_shallow_dinov2
from tests.support.servers import wait_for
from tests.support.shapes import COLOURS, ODD, drawn, lay_out

NAMES = list(COLOURS)[:3]


def test_a_file_that_is_not_decisions_says_why(tmp_path):
    (tmp_path / "d.json").write_text(
        '{"model": "a", "decisions": [{"do": "name", "part": "x"}]}', "utf-16"
    )
    with pytest.raises(DataError, match=r"d\.json is not a file of decisions.*text"):
        EditLog.read(tmp_path / "d.json")


def fit(work, out, **more):
    # With an outline, it would never look at the sticker.
    changes = {"backbone": work / "backbone", "framing.size": 112, "reading": "whole", "epochs": 2}
    return train(work / "data", out, poses="none", set=changes, work=work, **more)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    write_shallow_dinov2(folder / "backbone")
    for number, name in enumerate(NAMES):
        lay_out(folder / "data", name, range(100 * number, 100 * number + 16), name == "yellow")
    drawn("red", 50).save(folder / "data" / ODD / "misfiled.png")
    drawn("red", 0).save(folder / "data/red/copy.jpg", quality=98)
    lay_out(folder / "new", "unsorted", [], False)
    for number, name in enumerate(["red", "pink", ODD]):
        drawn(name, 700 + number).save(folder / f"new/unsorted/{number}.png")
    (folder / "new/broken.jpg").write_text("no photo")
    fit(folder, folder / "discs")
    return folder


@contextmanager
def running(work, model):
    """It ends as `kill -9` would end it."""
    words = "studio", model, work / "data", "--port", "0", "--work", work
    with forked.started(*words) as (process, _, errors):
        wait_for(lambda: "Ctrl+C" in errors.read_text() or not process.is_alive(), 180)
        found = re.search(r"http://\S+/", errors.read_text())
        assert found, errors.read_text()
        yield found[0]


@pytest.fixture(scope="module")
def url(work):
    with running(work, work / "discs") as url:
        yield url


@pytest.fixture
def page(url, visit):
    page = visit(url, refusals=[422])
    expect(page.locator("#accuracy")).to_contain_text("linear classifier gets")
    yield page
    while httpx.post(f"{url}undo", timeout=60).is_success:
        pass


def tab(page, name):
    page.locator("nav").get_by_text(name).click()


def said(page, text):
    expect(page.locator("#change")).to_contain_text(text)
    expect(page.locator("#working")).to_be_hidden()


def click_in_photo(page, title, x, y):
    page.locator("#matrix").get_by_title(title).click()
    expect(page.locator("#file")).to_contain_text(f"labelled {title.partition(',')[0]}")
    box = page.locator("#photo canvas").bounding_box()
    side = min(box["width"], box["height"])
    spot = {"x": box["width"] / 2 + (x - 0.5) * side, "y": box["height"] / 2 + (y - 0.5) * side}
    page.locator("#photo canvas").click(position=spot)


def sums(folder):
    return {p: hashlib.sha256(p.read_bytes()).digest() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.slow
def test_a_cell_of_the_matrix_opens_its_photos_and_their_explanations(page):
    expect(page.locator("#accuracy")).to_contain_text("98.0% right")
    page.locator("#matrix").get_by_title(f"{ODD} taken for red").click()
    expect(page.locator("#file")).to_have_text(f"{ODD}/misfiled.png, labelled {ODD}")
    expect(page.locator("#sentence")).to_contain_text("A red, mostly for its ")
    expect(page.locator("#gallery img")).to_have_count(1)
    expect(page.locator("#photo canvas")).to_have_attribute(
        "aria-label", re.compile("heatmaps of: .*centre")
    )


@pytest.mark.slow
def test_a_part_is_named_switched_off_and_brought_back(page):
    page.locator("#matrix").get_by_title("red, answered").click()
    part = page.locator("#reasons .name").first.text_content()
    tab(page, "Parts")
    card = page.locator(".card", has=page.get_by_label(f"The name of {part}", exact=True))
    expect(card.locator("img").first).to_have_js_property("naturalWidth", 128)
    card.get_by_role("textbox").fill("<i>rim")
    page.keyboard.press("Enter")
    expect(page.locator("#sentence")).to_contain_text("mostly for its <i>rim (")
    card.get_by_text("Switch off").click()
    expect(card).to_contain_text("It is switched off.")
    expect(page.locator("#sentence")).not_to_contain_text("rim")
    page.click("#undo")
    expect(page.locator("#sentence")).to_contain_text("mostly for its <i>rim (")


@pytest.mark.slow
def test_a_click_makes_a_part_or_hides_a_place(page):
    click_in_photo(page, "red, answered", 0.5, 0.5)
    page.fill("#part", "middle")
    page.click("#point")
    said(page, "“middle” was pointed out")
    expect(page.locator("#reasons")).to_contain_text("middle")
    page.click("#undo")
    said(page, "Undone: The part “middle”")
    click_in_photo(page, "yellow, answered", 0.1, 0.1)
    expect(page.locator("#where")).to_have_text(re.compile(r"At x 1[0-2], y 1[0-2]:"))
    page.click("#avoid")
    said(page, "is never looked at")
    expect(page.locator("#avoided")).to_be_visible()


@pytest.mark.slow
def test_findings_are_accepted_or_dismissed_and_the_change_is_shown(page):
    tab(page, "Findings")
    expect(page.locator("#suspects .card").first).to_contain_text("yellow")
    wrong = page.locator("#labels .card", has_text="misfiled.png")
    wrong.get_by_text("Label it red").click()
    said(page, "From 98.0% to 100.0%: 1 better 0 worse")
    expect(wrong).to_have_count(0)
    page.get_by_text("1 better").click()
    expect(page.locator("#file")).to_contain_text("misfiled.png, labelled red")
    twin = page.locator("#duplicates .card", has_text="copy.jpg").first
    before = page.locator("#duplicates .card").count()
    twin.get_by_text("Dismiss").click()
    expect(page.locator("#duplicates .card")).to_have_count(before - 1)


@pytest.mark.slow
def test_new_photos_come_least_certain_first_and_take_a_key_each(page, work, url, tmp_path):
    tab(page, "New photos")
    page.fill("#folder", str(work / "nowhere"))
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("nowhere is not a folder")
    page.fill("#folder", str(work / "new"))
    page.keyboard.press("Enter")
    expect(page.locator("#waiting")).to_have_text("3")
    page.keyboard.press(
        page.locator("#labelling button", has_text="yellow").locator("kbd").text_content()
    )
    said(page, "1.png was labelled yellow")
    page.click("#undo")
    expect(page.locator("#labelling")).to_contain_text("of 1.png")
    page.locator("#labelling button", has_text="yellow").click()
    for left, key in ("2", "1"), ("1", "s"):
        expect(page.locator("#waiting")).to_have_text(left)
        page.keyboard.press(key)
    expect(page.locator("#labelling")).to_contain_text("No photo is waiting")
    said(page, "was left out")
    tab(page, "Save")
    page.fill("#out", str(tmp_path / "taught"))
    page.keyboard.press("Enter")
    expect(page.locator("#saved")).to_contain_text("was saved")
    assert cave.load(work / "discs").classify(work / "new/unsorted/1.png").label != "yellow"
    assert cave.load(tmp_path / "taught").classify(work / "new/unsorted/1.png").label == "yellow"


@pytest.mark.long
def test_decisions_outlast_a_kill_and_another_training(work, tmp_path):
    model = shutil.copytree(work / "discs", tmp_path / "discs")
    before, red, stuck = (
        sums(work / "data") | sums(model),
        drawn("red", 900),
        drawn("yellow", 901, True),
    )
    part = cave.load(model).classify(red).parts[0].name
    with running(work, model) as url, httpx.Client(base_url=url, timeout=60) as client:
        yellow = next(n for n, label, _ in client.get("state").json()["answers"] if label == 2)
        for entry in (
            {"do": "name", "part": part, "text": "rim"},
            {"do": "avoid", "photo": yellow, "x": 12, "y": 12},
        ):
            client.post("decisions", json=entry).raise_for_status()
        new = client.post("decisions", json={"do": "inbox", "folder": str(work / "new")}).json()
        client.post("labels", json={"photo": new["inbox"][0]["photo"]}).raise_for_status()
    with running(work, model) as url, httpx.Client(base_url=url, timeout=60) as client:
        assert len(client.get("state").json()["steps"]) == 4
        for kept in model, model / "inside", work / "data/red/model":
            assert client.post("save", json={"out": str(kept)}).status_code == 422
        client.post("save", json={"out": str(tmp_path / "saved")}).raise_for_status()
    assert sums(work / "data") | sums(model) == before
    saved = tmp_path / "saved/decisions.json"
    assert [each["do"] for each in json.loads(saved.read_text())["decisions"]] == [
        "name",
        "avoid",
        "inbox",
        "exclude",
    ]

    def on_sticker(model):
        reading = model.engine.read(Photo(stuck), Box(0, 0, 112, 112))
        paid = reading.match.contributions[2] > 0
        return reading.masks[paid, :28, :28].max(axis=0, initial=0).mean()

    assert on_sticker(cave.load(model)) > 0.5
    for new in cave.load(saved.parent), fit(work, tmp_path / "again", decisions=saved, seed=1):
        assert "rim" in [each.name for each in new.classify(red).parts]
        assert on_sticker(new) < 0.01
        assert "never looked at" in (new.bundle.folder / "MODEL_CARD.md").read_text()


@pytest.mark.slow
def test_it_answers_only_its_own_page_and_serves_no_other_file(url):
    assert url.startswith("http://127.0.0.1:")
    entry = {"do": "dismiss", "finding": "x"}
    for headers in (
        {"Origin": "http://other.test"},
        {"Host": "other.test"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert httpx.post(f"{url}decisions", json=entry, headers=headers).status_code == 403
        assert httpx.get(f"{url}photos/0", headers=headers).status_code == 403
    for path in "photos/-1", "photos/9999", "photos/..%2Fdiscs", "page/%2E%2E/web.py":
        assert httpx.get(url + path).status_code in (404, 422)
    assert httpx.get(f"{url}state").json()["steps"] == []


@pytest.mark.slow
def test_it_refuses_other_data_and_other_learners(work, model, tmp_path):
    for name in NAMES:
        lay_out(tmp_path, name, [900 + len(name)])
    with pytest.raises(DataError, match="has 0 of the model's 50 training photos"):
        api.studio(work / "discs", tmp_path, port=0)
    with pytest.raises(cave.OptionError, match="evidence learner"):
        api.studio(model, tmp_path, port=0)
