import numpy as np
import pytest
from skimage.color import deltaE_ciede2000, rgb2lab

import cave
from cave.bundle.names import Renames
from cave.bundle.writing import check_target, pack
from cave.pictures.palette import rgb
from tests.support.bundles import copy_tiny
from tests.support.photos import blobs
from tests.support.servers import serving


@pytest.fixture
def folder(tmp_path):
    return copy_tiny(tmp_path / "tiny")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_new_name_shows_everywhere_and_the_version_stays(folder, tiny, encoding):
    first = tiny.classify(blobs(0)).concepts[0]
    text = f'version = 1\r\n"{first.id.upper()}" = " Tülle  <i> "\r\n'
    (folder / "names.toml").write_bytes(text.encode(encoding))
    model = cave.load(folder)
    assert model.classify(blobs(0)).concepts[0].name == "Tülle <i>"
    assert model.version == tiny.version and model.bundle.atlas.version != tiny.bundle.atlas.version
    key = tiny.class_index(first.id.rpartition("/")[0]), first.index
    assert model.bundle.atlas.renders[key] != tiny.bundle.atlas.renders[key]


def test_a_renamed_render_is_a_hit_with_a_new_tag(folder, client):
    (folder / "names.toml").write_text('"spoon/1" = "bowl"')
    with serving(cave.load(folder)) as other:
        before, after = (c.get("/concepts/spoon/mesh?concept=1") for c in (client, other))
        assert other.get("/concepts/spoon").json()["concepts"][1]["name"] == "bowl"
    assert after.headers["x-cache"] == "hit" and after.headers["etag"] != before.headers["etag"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('"spoon/4" = "bowl"', "no concept 'spoon/4'"),
        ('"spoon/1" = ""', "needs a name"),
        ('"spoon/1" = 3', "needs a name"),
        ('parts.nose = "a"', "no part 'nose'"),
        ('parts = "a"', "line reads"),
        ("spoon/1 = bowl", "line 1"),
        ("version = 3", "upgrade"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(folder, text, words):
    (folder / "names.toml").write_text(text)
    with pytest.raises(cave.BundleError, match=f"names.toml.*{words}"):
        cave.load(folder)


def test_names_are_packed_and_never_overwritten(folder, tmp_path, tiny):
    blank = Renames().file(tiny.bundle.atlas)
    (folder / "names.toml").write_bytes(blank)
    check_target(folder, force=True)
    (folder / "names.toml").write_bytes(blank.replace(b'# "spoon/0" = "', b'"spoon/0" = "my '))
    with pytest.raises(cave.BundleError, match=r"names\.toml: move"):
        check_target(folder, force=True)
    pack(cave.load(folder).bundle, tmp_path / "packed")
    assert cave.load(tmp_path / "packed").atlas("spoon").names[0].startswith("my ")


@pytest.mark.parametrize(
    "matrix",
    [  # Machado, Oliveira and Fernandes (2009): normal, protan, deutan and tritan
        np.eye(3),
        [[0.1523, 1.0526, -0.2049], [0.1145, 0.7863, 0.0992], [-0.0039, -0.0481, 1.052]],
        [[0.3673, 0.8606, -0.228], [0.2801, 0.6725, 0.0474], [-0.0118, 0.0429, 0.9689]],
        [[1.2555, -0.0767, -0.1788], [-0.0784, 0.9308, 0.1476], [0.0047, 0.6914, 0.3039]],
    ],
)
def test_twenty_colours_stay_apart_for_colour_blind_people(matrix):
    colours = np.array([rgb(index) for index in range(20)]) / 255
    linear = np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
    seen = (linear @ np.transpose(matrix)).clip(0, 1)
    lab = rgb2lab(np.where(seen <= 0.0031308, 12.92 * seen, 1.055 * seen ** (1 / 2.4) - 0.055))
    first, second = np.triu_indices(20, 1)
    assert deltaE_ciede2000(lab[first], lab[second]).min() >= 10


def test_a_class_with_a_slash_has_its_routes(folder, tiny):
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"spoon"', '"spoon/ladle"'))
    with serving(cave.load(folder)) as client:
        assert client.get("/concepts/spoon%2Fladle").json()["concepts"][0]["id"] == "spoon/ladle/0"
        assert client.get("/concepts/spoon/ladle/mesh").headers["content-type"] == "image/png"


@pytest.mark.parametrize("version", ['"1"', "1.0"])
def test_a_version_as_people_write_it(folder, version):
    (folder / "names.toml").write_text(f'version = {version}\n"spoon/0" = "bowl"')
    assert cave.load(folder).atlas("spoon").names[0] == "bowl"


def test_a_released_file_reaches_the_sentence_and_names_may_repeat(folder, tiny):
    before = tiny.classify(blobs(0))
    first, second = before.concepts[:2]
    text = f'version = 1\n"{first.id}" = "red shoulder"\n"{second.id}" = "red shoulder"'
    (folder / "names.toml").write_text(text)
    model = cave.load(folder)
    after = model.classify(blobs(0), target=before.target)
    assert after.parts[0].name == "red shoulder" and "red shoulder (" in after.summary
    assert after.parts[0].contribution == pytest.approx(first.contribution + second.contribution)


def test_a_part_is_named_in_every_class_and_its_old_name_still_hides_it(folder, tiny):
    before = tiny.classify(blobs(0))
    old = before.parts[0]
    (folder / "names.toml").write_text(f'parts."{old.name.upper()}" = "rim"')
    model = cave.load(folder)
    for page, trained in zip(model.bundle.atlas, tiny.bundle.atlas, strict=True):
        for now, was in zip(page.concepts, trained.concepts, strict=True):
            assert (now.part == "rim") == (was.group == old.name) == ("rim" in now.name.split())
    wanted = tiny.classify(blobs(0), hide=[old.id]).logits
    for name in old.id, model.classify(blobs(0)).parts[0].id:
        assert model.classify(blobs(0), hide=[name]).logits == wanted != before.logits
