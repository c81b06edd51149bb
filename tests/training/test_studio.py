"""The studio, in a browser, on drawn discs of which one class has a sticker."""

import hashlib
import re
import shutil

import httpx2 as httpx
import pytest
from playwright.sync_api import expect

import cave
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_training import api, train
from cave_training.edits.log import EditLog
from cave_training.errors import DataError
from tests.support.browser import pixels
from tests.support.engines import write_shallow_dinov2
from tests.support.servers import assert_one_line_error, command, studio, wait_for
from tests.support.shapes import COLOURS, ODD, drawn, lay_out

pytestmark = pytest.mark.slow
NAMES = list(COLOURS)[:3]


def fit(work, out, **more):
    # With an outline, it would never look at the sticker.
    changes = {"backbone": work / "backbone", "framing.size": 112, "reading": "whole", "epochs": 2}
    return train(work / "data", out, set=changes, work=work, **more)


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
    lay_out(folder / "more", "red", [710])
    fit(folder, folder / "discs")
    return folder


@pytest.fixture(scope="module")
def url(work):
    with studio(work / "discs", work / "data", work) as url:
        yield url


def steps(url):
    return httpx.get(f"{url}state", timeout=60).json()["steps"]


@pytest.fixture
def page(url, visit):
    page = visit(url, refusals=[422])
    expect(page.locator("#accuracy")).to_contain_text("linear classifier gets")
    yield page
    for step in reversed(steps(url)):
        httpx.post(f"{url}undo", json={"decision": step["id"]}, timeout=60).raise_for_status()


def tab(page, name):
    page.locator("nav").get_by_text(name).click()


def said(page, text):
    expect(page.locator("#change")).to_contain_text(text)
    expect(page.locator("#working")).to_be_hidden()


def open_cell(page, title):
    page.locator("#matrix").get_by_title(title).click()
    expect(page.locator("#file")).to_contain_text("labelled")


def read_folder(page, folder, waiting):
    tab(page, "New photos")
    page.fill("#folder", str(folder))
    page.keyboard.press("Enter")
    expect(page.locator("#waiting")).to_have_text(str(waiting))
    expect(page.locator("#working")).to_be_hidden()


def key_of(page, text):
    return page.locator("#labelling button", has_text=text).locator("kbd").text_content()


def sums(folder):
    return {p: hashlib.sha256(p.read_bytes()).digest() for p in folder.rglob("*") if p.is_file()}


def test_a_mistake_is_opened_taught_and_shown_as_right(page, url):
    expect(page.locator("#accuracy")).to_contain_text("98.0% right")
    open_cell(page, f"{ODD} taken for red")
    expect(page.locator("#file")).to_have_text(f"{ODD}/misfiled.png, labelled {ODD}")
    expect(page.locator("#sentence")).to_contain_text("A red, mostly for its ")
    expect(page.locator("#photo canvas")).to_have_attribute("aria-label", re.compile("heatmaps of"))
    page.click("#exclude")
    expect(page.locator("#file")).to_contain_text("left out")
    page.get_by_text("Bring the photo back").click()
    expect(page.locator("#exclude")).to_have_text("Leave the photo out")
    page.get_by_text("Teach this label").dblclick()
    said(page, "The model now gets it right. 1 better")
    expect(page.locator("#file")).to_contain_text("taught ✓")
    expect(page.locator("#sentence")).to_contain_text(f"{ODD}, mostly")
    page.keyboard.press("Escape")
    expect(page.locator("#matrix").get_by_title(f"{ODD}, answered rightly")).to_have_text("17✓")
    assert len(steps(url)) == 3


def test_a_part_is_named_and_switched_and_any_decision_is_removed(page):
    tab(page, "Parts")
    card = page.locator(".card", has=page.get_by_label("The name of centre", exact=True))
    expect(card.locator("img").first).to_have_js_property("naturalWidth", 224)
    card.get_by_role("textbox").fill("<i>rim")
    page.keyboard.press("Enter")
    card.get_by_text("Switch off").click()
    expect(card).to_contain_text("It is switched off.")
    card.get_by_text("Switch on").click()
    expect(card).to_contain_text("of the score")
    card.locator("img").first.click()
    expect(page.locator("#reasons")).to_contain_text("<i>rim")
    page.click("#close")
    tab(page, "Save")
    page.locator("#steps li", has_text="was named").get_by_text("Remove").click()
    expect(page.locator("#steps li")).to_have_text(
        [re.compile("switched off"), re.compile("switched on")]
    )
    expect(card.get_by_role("textbox", include_hidden=True)).to_have_value("centre")


def test_a_place_is_chosen_by_keyboard_or_by_a_click(page):
    (cell := page.locator("#matrix").get_by_title("red, answered")).press("Enter")
    expect(page.locator("#photo canvas")).to_be_focused()
    for key in "ArrowLeft", "ArrowDown", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#where")).to_have_text("At x 56, y 59:")
    page.keyboard.type("middle\n")
    expect(page.locator("#working")).to_contain_text(re.compile(r"\d+/\d+"))
    said(page, "“middle” was pointed out")
    expect(page.locator("#reasons")).to_contain_text("middle")
    page.click("#undo")
    said(page, "Undone: The part “middle”")
    page.keyboard.press("Escape")
    expect(cell).to_be_focused()

    open_cell(page, "yellow, answered")
    box = page.locator("#photo canvas").bounding_box()
    reach = 0.4 * min(box["width"], box["height"])
    page.locator("#photo canvas").click(
        position={"x": box["width"] / 2 - reach, "y": box["height"] / 2 - reach}
    )
    expect(page.locator("#where")).to_have_text(re.compile(r"At x 1[0-2], y 1[0-2]:"))
    page.uncheck("#heat")
    assert pixels(page, "#photo canvas")[100, 100, 2] > 200
    page.click("#avoid")
    said(page, "is never looked at")
    wait_for(lambda: pixels(page, "#photo canvas")[100, 100, 2] < 170)


def test_findings_are_accepted_or_dismissed_and_the_change_is_shown(page):
    tab(page, "Findings")
    wrong = page.locator("#labels .card", has_text="misfiled.png")
    expect(wrong.locator("figcaption")).to_have_text(
        ["This photo", f"Typical of {ODD}", "Typical of red"]
    )
    expect(wrong.locator("img")).to_have_count(7)
    wrong.get_by_text("Label it red").click()
    said(page, "From 98.0% to 100.0%. 1 better")
    expect(wrong).to_have_count(0)

    (suspect := page.locator("#suspects .card", has_text="small mark")).get_by_text(
        "Switch it off"
    ).click()
    said(page, "“marking” was switched off in yellow")
    expect(suspect).to_have_count(0)
    (twin := page.locator("#duplicates .card", has_text="copy.jpg")).get_by_text("Dismiss").click()
    said(page, re.compile("dismissed: .*copy.jpg .*nearly the same"))
    page.click("#undo")
    twin.get_by_text("Leave the first out").click()
    said(page, "was left out")
    expect(twin).to_have_count(0)
    expect(page.locator("#method")).to_contain_text("Each of 49 photos")


def test_on_a_phone_a_findings_photo_opens_in_view(page):
    page.set_viewport_size({"width": 375, "height": 667})
    tab(page, "Findings")
    (patch := page.locator("#duplicates img").first).click()
    expect(page.locator("#photo canvas")).to_be_in_viewport(ratio=1)
    photo, line = (page.locator(each).bounding_box() for each in ("#photo canvas", "#status"))
    assert line["y"] > photo["y"] + photo["height"] and patch.bounding_box()["width"] > 100
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_new_photos_come_least_certain_first_and_take_a_key_each(page, work, url, tmp_path):
    tab(page, "New photos")
    page.fill("#folder", str(work / "nowhere"))
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("nowhere is not a folder")
    read_folder(page, work / "new", 3)
    read_folder(page, work / "more", 4)
    expect(page.locator("#folders")).to_contain_text("could not be read: broken.jpg: this is not")
    for _ in range(4):
        before = page.locator("#labelling img").get_attribute("src")
        page.keyboard.press("s")
        expect(page.locator("#labelling img")).not_to_have_attribute("src", before)
    expect(page.locator("#labelling")).to_contain_text("unsorted/1.png")
    page.locator("#labelling button", has_text="red").dblclick()
    said(page, "1.png was labelled red")
    assert len(steps(url)) == 3

    # A key that is pressed during an undo may be meant for either photo, so it does nothing.
    held = []
    page.route("**/undo", lambda route: held.append(route))
    page.click("#undo")
    page.keyboard.press("1")
    wait_for(lambda: page.wait_for_timeout(20) or held)[0].continue_()
    said(page, "Undone: 1.png was labelled red")
    assert len(steps(url)) == 2

    expect(page.locator("#labelling")).to_contain_text("unsorted/1.png")
    page.keyboard.press(key_of(page, "yellow"))
    for left in "321":
        expect(page.locator("#waiting")).to_have_text(left)
        expect(page.locator("#working")).to_be_hidden()
        page.keyboard.press("x")
    expect(page.locator("#labelling")).to_contain_text("No photo is waiting")
    tab(page, "Save")
    expect(page.locator("#working")).to_be_hidden()
    page.fill("#out", str(tmp_path / "taught"))
    page.keyboard.press("Enter")
    expect(page.locator("#saved")).to_contain_text("was saved")
    assert cave.load(work / "discs").classify(work / "new/unsorted/1.png").label != "yellow"
    assert cave.load(tmp_path / "taught").classify(work / "new/unsorted/1.png").label == "yellow"


def test_the_menu_of_other_classes_saves_nothing_until_it_is_confirmed(page, work, url):
    def with_more_classes(route):
        state = route.fetch().json()
        state["classes"] += [f"z{n}" for n in range(9)]
        for each in state["inbox"]:
            each["chances"] += [0] * 9
        route.fulfill(json=state)

    page.route("**/decisions", with_more_classes)
    read_folder(page, work / "more", 1)
    page.get_by_label("Another class").focus()
    for key in "ArrowDown", "1", "x":
        page.keyboard.press(key)
    page.get_by_label("Another class").select_option("red")
    assert len(steps(url)) == 1
    page.locator("#labelling").get_by_text("Label it").click()
    said(page, "710.png was labelled red")


@pytest.mark.long
def test_decisions_outlast_a_kill_and_another_training(work, tmp_path):
    model = shutil.copytree(work / "discs", tmp_path / "discs")
    before, red = sums(work / "data") | sums(model), drawn("red", 900)
    part = cave.load(model).classify(red).parts[0].name
    with (
        studio(model, work / "data", work) as url,
        httpx.Client(base_url=url, timeout=60) as client,
    ):
        yellow = next(n for n, label, _ in client.get("state").json()["answers"] if label == 2)
        for entry in (
            {"do": "name", "part": part, "text": "rim"},
            {"do": "avoid", "photo": yellow, "x": 12, "y": 12},
            {"do": "inbox", "folder": str(work / "new")},
        ):
            client.post("decisions", json=entry).raise_for_status()
    with (
        studio(model, work / "data", work) as url,
        httpx.Client(base_url=url, timeout=60) as client,
    ):
        assert len(client.get("state").json()["steps"]) == 3
        for kept in model, model / "inside", work / "data/red/model":
            assert client.post("save", json={"out": str(kept)}).status_code == 422
        client.post("save", json={"out": str(tmp_path / "saved")}).raise_for_status()
    assert sums(work / "data") | sums(model) == before
    saved = tmp_path / "saved/decisions.json"
    assert [each.do for each in EditLog.read(saved).decisions] == ["name", "avoid"]

    def on_sticker(model):
        reading = model.engine.read(Photo(drawn("yellow", 901, True)), Box(0, 0, 112, 112))
        paid = reading.match.contributions[2] > 0
        return reading.masks[paid, :28, :28].max(axis=0, initial=0).mean()

    assert on_sticker(cave.load(model)) > 0.5
    for new in cave.load(saved.parent), fit(work, tmp_path / "again", decisions=saved, seed=1):
        assert "rim" in [each.name for each in new.classify(red).parts]
        assert on_sticker(new) < 0.01
        assert "never looked at" in (new.bundle.folder / "MODEL_CARD.md").read_text()


def test_it_answers_only_its_own_page_at_its_own_address(url, work):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{48}/", url)
    entry, root = {"do": "dismiss", "finding": "x"}, url.rsplit("/", 2)[0]
    photo = f"photos/{httpx.get(f'{url}state').json()['answers'][0][0]}"
    assert httpx.get(url + photo).status_code == 200
    for address, headers in (
        (url, {"Origin": "http://other.test"}),
        (url, {"Host": "other.test"}),
        (url, {"Sec-Fetch-Site": "cross-site"}),
        (f"{root}/", {}),
        (f"{root}/{'0' * 48}/", {}),
    ):
        assert httpx.post(f"{address}decisions", json=entry, headers=headers).status_code == 403
        assert httpx.get(address + photo, headers=headers).status_code == 403
    for path in "photos/0", "photos/..%2Fdiscs", "page/%2E%2E/web.py":
        assert httpx.get(url + path).status_code in (404, 422)
    assert steps(url) == []
    second = command("cave-train", "studio", work / "discs", work / "data", "--port", "0")
    assert_one_line_error(second, "another studio")


def test_it_refuses_other_data_and_other_learners(work, tiny, tmp_path):
    for name in NAMES:
        lay_out(tmp_path / "data", name, [900 + len(name)])
    with pytest.raises(DataError, match="has 0 of the model's 50 training photos"):
        api.studio(shutil.copytree(work / "discs", tmp_path / "discs"), tmp_path / "data", port=0)
    with pytest.raises(cave.OptionError, match="evidence learner"):
        api.studio(
            shutil.copytree(tiny.bundle.folder, tmp_path / "tiny"), tmp_path / "data", port=0
        )
