"""The page keeps its user's last intent, and never shows one request's answer with another's."""

import json
import random
import shutil
from urllib.parse import parse_qs, urlparse

import pytest
from playwright.sync_api import expect

import cave
from tests.support.browser import settle, upload
from tests.support.photos import TINY, blobs, encode
from tests.support.servers import serving

pytestmark = pytest.mark.slow
# It notes each answer as the view is given it.
WATCH = """async () => {
    const { Explanation } = await import("./page/explanation.js");
    const { show, add } = Explanation.prototype;
    window.seen = [];
    Explanation.prototype.show = function (scene) {
        const { name, box, hide, versus, answer, image } = scene;
        const items = hide.flatMap((step) => step.items).join(";");
        const asked = { box: box?.join(",") ?? "", hide: items, versus: versus ?? "" };
        seen.push({ ...asked, name, width: image.width, echo: answer.echo });
        show.call(this, scene);
    };
    Explanation.prototype.add = function (more) {
        if (more.verified) seen.push({ ...seen.at(-1), echo: more.verified.echo });
        add.call(this, more);
    };
}"""


def labelled(route):
    """Its reply, with what was asked in it."""
    reply = route.fetch(
        url=f"{route.request.url}&threshold=0", post_data=PHOTOS[route.request.headers["x-photo"]]
    )
    asked = {k: v[0] for k, v in parse_qs(urlparse(route.request.url).query).items()}
    answer = reply.json()
    echo = {key: asked.get(key, "") for key in ("box", "hide", "versus")}
    route.fulfill(
        response=reply,
        body=json.dumps(answer | {"echo": echo | {"width": answer["image"]["width"]}}),
    )


PHOTOS = {f"{width}.png": encode(blobs(width, (width, 64))) for width in (90, 100, 110)}
NAMED = """{
    const plain = fetch;
    const named = (how) => ({ ...how, headers: { ...how.headers, "X-Photo": how.body.name } });
    window.fetch = (url, how) => plain(url, how?.body ? named(how) : how);
}"""


@pytest.fixture
def held(visit, client):
    """A page with one photo answered, and the requests to /classify that wait to be let go."""
    page, waiting = visit(client, ["ERR_FAILED", 503]), []
    page.evaluate(f"() => {NAMED}")
    page.evaluate(WATCH)
    page.route("**/classify?*", labelled)
    upload(page, PHOTOS["90.png"], "90.png")
    settle(page)
    page.unroute("**/classify?*")
    page.route("**/classify?*", lambda route: waiting.append(route))
    yield page, waiting
    page.unroute_all(behavior="ignoreErrors")


def drain(page, waiting):
    page.wait_for_timeout(100)
    while waiting or page.locator("#working").is_visible():
        if waiting:
            labelled(waiting.pop(0))
        page.wait_for_timeout(30)
    return page.evaluate("seen")


def paint(page, across=0.5):
    if page.locator("#tool-brush").get_attribute("aria-pressed") == "false":
        page.click("#tool-brush")
    area = page.locator(".photo canvas").bounding_box()
    page.mouse.move(area["x"] + across * area["width"], area["y"] + area["height"] / 2)
    page.mouse.down()


def test_presses_and_a_stroke_during_a_request_all_count(held):
    page, waiting = held
    page.locator(".parts .hide").first.click()
    paint(page, 0.3)
    page.mouse.up()
    paint(page, 0.7)
    drain(page, waiting)  # an answer comes in the middle of this stroke
    page.mouse.up()
    items = drain(page, waiting)[-1]["hide"].split(";")
    lefts = [int(item.split(",")[0]) for item in items[1:]]
    assert "/" in items[0] and min(lefts) < 35 and max(lefts) > 55


def test_a_new_photo_survives_a_press_for_the_old_one(held):
    page, waiting = held
    upload(page, PHOTOS["100.png"], "100.png")
    page.get_by_role("button", name="Whole photo").click()
    page.locator(".parts .hide").first.click()
    last = drain(page, waiting)[-1]
    assert (last["name"], last["hide"]) == ("100.png", "")


@pytest.mark.parametrize("seed", range(2))
def test_random_presses_with_slow_and_failing_replies_never_mix_two_requests(held, seed):
    (page, waiting), chance = held, random.Random(seed)
    buttons = (
        ".parts .hide",
        "#undo",
        ".verdict .row button",
        "#objects button",
        "#retry",
        "#cancel",
    )
    for _ in range(70):
        if (draw := chance.random()) < 0.1:
            upload(page, PHOTOS[name := chance.choice(list(PHOTOS))], name)
        elif draw < 0.2:
            box = [chance.randrange(20), 0, 80, 60]
            fill = "(f, box) => { box.forEach((v, at) => f[at].value = v); f.requestSubmit(); }"
            page.locator("#box").evaluate(fill, box)
        elif draw < 0.55:
            press = "(all, at) => all.filter(b => b.offsetWidth).at(at % all.length)?.click()"
            page.locator(chance.choice(buttons)).evaluate_all(press, chance.randrange(6))
        elif waiting:
            route = waiting.pop(chance.randrange(len(waiting)))
            chance.choices(
                [labelled, lambda r: r.abort(), lambda r: r.fulfill(status=503)], [6, 1, 1]
            )[0](route)
        page.wait_for_timeout(15)
    seen = drain(page, waiting)
    assert len(seen) > 4
    for each in seen:
        assert each["echo"] == {key: each[key] for key in each["echo"]}
        assert each["name"] == f"{each['width']}.png"


@pytest.fixture
def twins(tmp_path):
    """Two folders of one version and one name."""
    folders = [shutil.copytree(TINY, tmp_path / name) for name in ("first", "second")]
    (folders[1] / "names.toml").write_text(f'"spoon/0" = "{"handle" * 13}"')
    return list(map(cave.load, folders))


def test_the_picker_tells_twins_apart_and_a_missing_model_is_no_dead_end(visit, twins):
    with serving(twins, api_keys=["sesame"]) as client:
        page = visit(client, [401, 409], viewport={"width": 360, "height": 740})
        page.goto(f"{client.base_url}/?model=gone#atlas/spoon")
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Enter")
        picker = page.locator("#picker select")
        picker.select_option(label="tiny (second)")
        expect(picker).to_be_focused()
        page.get_by_role("button", name="spoon").click()
        expect(page.locator(".atlas .name").first).to_contain_text("handle")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        # As Back leaves it, when the browser has kept the page.
        picker.evaluate("s => { s.selectedIndex = 0; dispatchEvent(new Event('pageshow')); }")
        expect(picker).to_have_value("second")


def test_the_atlas_keeps_to_one_class_and_marks_what_is_off(visit, client, tiny):
    page, (first, second) = visit(client, ["ERR_FAILED"]), tiny.classes[1:3]
    facts = client.get(f"/concepts/{first}").json()
    facts["concepts"] = [
        c | {"examples": 1, "off": not c["index"], "named_by": "colour"} for c in facts["concepts"]
    ]
    page.route(
        "**/concepts/*", lambda r: r.abort() if second in r.request.url else r.fulfill(json=facts)
    )
    page.route("**/examples?*", lambda route: route.abort())
    page.evaluate("name => location.hash = `atlas/${encodeURIComponent(name)}`", first)
    expect(page.locator(".atlas .concept").first).to_contain_text("switched off")
    expect(page.locator(".atlas footer")).to_contain_text("come from measured colours.")
    page.get_by_role("button", name=second).click()
    expect(page.locator("#message")).to_contain_text("cannot be reached")
    with page.expect_request("**/examples?*") as request:
        page.locator(".atlas .concept").nth(1).hover()
    assert second not in request.value.url
