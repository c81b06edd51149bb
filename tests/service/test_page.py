"""The page, in the system's Chromium."""

import io
import shutil
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cave
from cave.geometry.camera import Camera, Pose
from cave.geometry.raster import Rasteriser, pixel_centres
from tests.support.browser import MESH, PHOTO, ROWS, drag, pixels, settle, tinted, upload
from tests.support.photos import TINY, encode, motorbike
from tests.support.servers import serving


@pytest.mark.slow
def test_from_a_photo_to_its_concepts_another_class_a_box_and_saved_files(visit, service, tmp_path):
    photo = encode(motorbike().convert("L"), "JPEG")  # grey, so that every colour is a concept's
    answer = service.post("/classify?concepts=20&pose=true", content=photo).json()
    first, second = (part | {"index": part["badge"]} for part in answer["parts"][:2])
    page = visit(service)
    upload(page, photo)
    settle(page)
    expect(page.locator("h2", has_text="motorbike")).to_be_visible()
    parts = [part for part in answer["parts"] if f"{part['share']:.0%}" != "0%"]
    expect(page.locator(f"{ROWS} .name")).to_have_text([part["name"] for part in parts])
    expect(page.locator(".summary")).to_have_text(answer["summary"])
    expect(page.locator(ROWS).first).to_contain_text("if hidden")
    widths = page.locator(".bar button").evaluate_all("all => all.map(b => b.offsetWidth)")
    shares = [part["share"] for part in parts]
    assert np.divide(widths, sum(widths)) == pytest.approx(shares, abs=0.005)

    together = pixels(page, PHOTO)
    assert min(tinted(together, c["index"]) for c in (first, second)) > 2000
    page.locator(".bar button").nth(1).hover()
    for canvas in (PHOTO, MESH):
        alone = pixels(page, canvas)
        assert tinted(alone, second["index"]) > 500 > tinted(alone, first["index"])
    page.locator(".bar button").nth(1).focus()
    page.keyboard.press("Shift+Tab")
    expect(page.locator(".photo figcaption")).to_contain_text(first["name"])

    page.keyboard.press("Escape")
    if page.locator("#explain").get_by_text("Reset view").is_visible():
        page.locator("#explain").get_by_text("Reset view").click()
    azimuth, before = round(answer["pose"]["azimuth"]), pixels(page, MESH)
    assert f"azimuth {azimuth % 360}°" in page.locator(MESH).get_attribute("aria-label")
    page.locator(MESH).press("ArrowLeft")
    expect(page.get_by_role("img", name=f"azimuth {(azimuth + 15) % 360}°")).to_be_visible()
    area = page.locator(MESH).bounding_box()
    drag(page, (area["x"] + 200, area["y"] + 100), (area["x"] + 110, area["y"] + 100))
    expect(page.get_by_role("img", name=f"azimuth {(azimuth + 60) % 360}°")).to_be_visible()
    assert np.abs(pixels(page, MESH) - before).mean() > 3

    for kind, name in (("picture", "photo.why.png"), ("page", "photo.why.html")):
        with page.expect_download() as download:
            page.click(f"#save-{kind}")
        assert download.value.suggested_filename == name
        download.value.save_as(tmp_path / name)
    picture = np.asarray(Image.open(tmp_path / "photo.why.png").convert("RGB"), float)
    assert tinted(picture[100:650, :840], first["index"]) > 1000
    saved = visit((tmp_path / "photo.why.html").as_uri(), offline=True)
    expect(saved.get_by_role("img", name="heatmaps of")).to_be_visible()
    saved.locator(ROWS).nth(1).click()
    assert tinted(pixels(saved, MESH), second["index"]) > 500
    still = visit((tmp_path / "photo.why.html").as_uri(), java_script_enabled=False)
    expect(still.get_by_role("img")).to_be_visible()
    for words in (answer["summary"], "File photo.jpg", "Whole photo", f"Asked {time.gmtime()[0]}"):
        expect(still.locator("main")).to_contain_text(words)

    page.get_by_label("Why not another class?").select_option("tvmonitor")
    expect(page.locator("h3")).to_contain_text("Why not tvmonitor?")
    settle(page)
    expect(page.get_by_label("Why not another class?")).to_have_value("tvmonitor")
    missing = service.post("/classify?versus=tvmonitor", content=photo).json()["contrast"][
        "missing"
    ]
    listed = page.get_by_role("group", name="that are missing").locator("button .name")
    names = list(dict.fromkeys(each["name"] for each in missing))
    assert len(missing) > len(names)  # Two concepts share a part, which is listed once.
    expect(listed).to_have_text(names)
    assert tinted(pixels(page, PHOTO), 4) > 2000
    assert page.locator(MESH).get_attribute("aria-label").startswith("tvmonitor in 3D")
    area = page.locator(PHOTO).bounding_box()
    zoom = min(area["width"] / 741, area["height"] / 500)
    centre = np.array([area["x"] + area["width"] / 2, area["y"] + area["height"] / 2])
    drag(page, *(centre + zoom * (np.array(p) - (370.5, 250)) for p in ((700, 460), (80, 60))))
    expect(page.locator("h3")).to_contain_text("What matched motorbike")
    sent = page.locator("#box input").evaluate_all("all => all.map(i => i.valueAsNumber)")
    assert sent == pytest.approx([80, 60, 700, 460], abs=2)
    settle(page)
    page.locator("#objects button", has_text="motorbike").first.click()
    expect(page.locator("#objects [aria-pressed=true]")).to_contain_text("motorbike")


def test_the_pages_rasteriser_sees_what_embree_does(visit, service, model):
    mesh, pose = model.atlas("chair").mesh, Pose(130, 25, 12)
    seen = visit(service).evaluate(
        """async ([mesh, pose]) => {
            const { Raster } = await import("./page/raster.js");
            return [...new Raster(mesh).draw(pose, 200, 200).seen];
        }""",
        [{"vertices": mesh.vertices.tolist(), "faces": mesh.faces.tolist()}, vars(pose)],
    )
    seen = np.reshape(seen, (200, 200))
    centre = (mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2
    mesh = type(mesh)(mesh.vertices - centre, mesh.faces, mesh.parts, mesh.part_names)
    distance, rasteriser = 7 * np.linalg.norm(mesh.vertices, axis=1).max(), Rasteriser(mesh)
    agreements = [  # the page chooses its own scale
        (rasteriser.pixel_to_face(camera, pixel_centres(200, 200)) == seen)[seen >= 0].mean()
        for camera in (Camera(pose, distance, 100.5, 100.5, focal) for focal in range(620, 760, 2))
    ]
    assert max(agreements) > 0.95


def test_a_phone_in_the_dark_gets_plain_messages_and_the_atlas(visit, service):
    options = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
    page = visit(service, [415], color_scheme="dark", **options)
    expect(page.get_by_text("Take a photo")).to_be_visible()
    upload(page, b"no photo at all")
    expect(page.locator("#message")).to_contain_text("photo.jpg is not a photo that")
    upload(page, encode(Image.new("RGB", (300, 200), "blue"), "TIFF"))  # Chromium cannot show one
    settle(page)
    expect(page.locator(".verdict h2")).to_contain_text("No label")
    expect(page.locator(".summary")).to_contain_text("This model knows: aeroplane, bicycle")
    for selector in ("#message", ".bar", MESH):
        expect(page.locator(selector)).to_be_hidden()
    assert pixels(page, PHOTO).shape == (683, 1024, 3)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("link", name="Atlas").tap()
    page.get_by_role("button", name="car", exact=True).tap()
    concept = service.get("/concepts/car").json()["concepts"][2]
    row = page.locator(".atlas .concept").nth(2)
    expect(row).to_contain_text(f"{concept['name']}{concept['importance']:.3f}")
    assert row.locator(".name").bounding_box()["height"] < 30
    row.tap()
    expect(page.locator(".atlas figcaption").first).to_contain_text(concept["name"])
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert np.asarray(Image.open(io.BytesIO(page.screenshot())))[2, 2, :3].max() < 60


def test_a_key_a_busy_service_a_pasted_photo_and_names_that_look_like_html(visit, png, tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "tiny")
    target, name = "<b>café & co", "</script><img src=x>"
    (folder / "names.toml").write_text(f'"{target}/0" = "{name}"', "utf-8")
    with serving(cave.load(folder), api_keys=["sesame"]) as client:
        page = visit(client, [401, 503])
        expect(page.locator("#key")).to_contain_text("needs an API key")
        page.evaluate(
            """bytes => {
                const clipboardData = new DataTransfer();
                clipboardData.items.add(new File([new Uint8Array(bytes)], "a.png"));
                dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
            }""",
            list(png),
        )
        page.evaluate(
            "dispatchEvent(new ClipboardEvent('paste', { clipboardData: new DataTransfer() }))"
        )
        expect(page.locator("#message")).to_contain_text("not a file")  # the photo still waits
        busy = {"status": 503, "headers": {"Retry-After": "3"}, "json": {"code": "queue_full"}}
        page.route("**/classify?*", lambda route: route.fulfill(**busy), times=1)
        for key, where, words in (
            ("wrong", "#key", "not accepted"),
            ("sesame", "#message", "busy. Try again in 3 seconds"),
        ):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator(where)).to_contain_text(words)
        page.click("#retry")
        settle(page)
        page.get_by_role("link", name="Atlas").click()
        page.get_by_role("button", name=target, exact=True).click()
        expect(page.locator(".atlas .name").first).to_have_text(name)
