"""A name claims only what the sightings bear out."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.names import wheel_names
from cave.bundle.reading import Bundle, locate
from cave.pictures import render
from cave_training.geometry.anatomy import Anatomy
from cave_training.geometry.meshes import flat_mesh
from cave_training.geometry.shapes import SHAPES, built_in_mesh
from cave_training.packaging.atlas.naming import name_concepts, name_taught
from cave_training.packaging.atlas.painting import on_named_faces
from cave_training.packaging.atlas.phrases import is_plain
from cave_training.packaging.atlas.sightings import Sightings

CAR = Anatomy([], built_in_mesh("car"))
FRONT, TOP = CAR.mesh.centres[:, 1] < 0, CAR.mesh.centres[:, 2] > -0.06


def on(part, anatomy=CAR):
    return anatomy.face_parts == anatomy.names.index(part)


def seen(rows, anatomy=CAR, photos=20):
    """Each concept, evenly on the faces that its row marks."""
    found = Sightings(anatomy, len(rows))
    rows = np.array(rows, float)
    found.anywhere[:] = found.on_parts[:] = (
        photos * rows / np.maximum(rows.sum(1, keepdims=True), 1)
    )
    parts = anatomy.face_parts[:, None] == np.arange(len(anatomy.names))
    found.votes[:] = found.on[:] = found.anywhere @ parts
    found.judged[:] = photos
    return found


def texts(fitted, held=None, **options):
    return [name.text for name in name_concepts(fitted, held or fitted, **options)]


def test_concepts_are_named_by_part_and_place():
    wheel = on("wheel")
    rows = [wheel & FRONT, wheel, wheel & TOP & ~FRONT, on("roof"), on("roof"), 0 * wheel]
    wanted = ["front wheel", "wheel", "top of rear wheel", "roof", "roof", "rarely seen part"]
    assert texts(seen(rows)) == wanted
    first = name_concepts(seen(rows), seen(rows))[0]
    assert (first.part, first.plural, first.by) == ("wheel", "wheels", "mesh")
    assert np.array_equal(first.faces, wheel & FRONT)


def test_a_taught_part_names_no_place_within_it_and_picks_only_among_labelled_ones():
    anatomy = Anatomy([], CAR.mesh)
    anatomy.thorough[anatomy.names.index("wheel")] = True
    rows = seen([on("wheel") & FRONT, on("wheel") & TOP & ~FRONT, on("bumper") & FRONT], anatomy)
    assert texts(rows) == ["front wheel", "top of rear wheel", "front bumper"]
    names = name_taught(rows, rows, ["wheel", "wheel", "bumper"], "model")
    wanted = [("front wheel", "labels"), ("rear wheel", "labels"), ("bumper", "model")]
    assert [(name.text, name.by) for name in names] == wanted


@pytest.mark.parametrize(
    ("words", "part", "frontal", "plain"),
    [
        (["front"], "door", False, True),
        (["front"], "label", True, False),
        (["front", "side"], "hull", False, False),
        (["lower", "front"], "hull", False, True),
        (["middle"], "window", False, False),
    ],
)
def test_a_place_that_nobody_would_say_is_not_offered(words, part, frontal, plain):
    assert is_plain(words, part, frontal) is plain


def test_a_claim_that_held_out_heatmaps_belie_is_dropped():
    fitted = seen([on("wheel") & FRONT, on("wheel") & ~FRONT, on("mirror")])
    held = seen([on("wheel"), on("wheel") & ~FRONT, on("boot")])
    names = name_concepts(fitted, held)
    assert [name.text for name in names[:2]] == ["wheel", "rear wheel"]
    assert (names[2].part, names[2].by) == (None, "position")


@pytest.mark.parametrize(("shape", "wanted"), [("aeroplane", "engines"), ("motorbike", None)])
def test_a_part_is_plural_only_where_there_are_several(shape, wanted):
    anatomy = Anatomy([], built_in_mesh(shape))
    sightings = seen([on("engine", anatomy)], anatomy)
    assert name_concepts(sightings, sightings)[0].plural == wanted


def test_without_parts_a_name_is_a_position():
    flat = Anatomy([], flat_mesh())
    x, _, z = flat.mesh.centres.T
    sightings = seen([(x < -0.3) & (z > 0.1), (x > 0.3) & (z < -0.1)], flat)
    names = name_concepts(sightings, sightings)
    assert [(name.text, name.part, name.by) for name in names] == [
        ("upper left part", None, "position"),
        ("lower right part", None, "position"),
    ]


def test_paint_stays_on_the_named_part():
    relevance = on("wheel") * 1.0 + on("door")
    assert np.array_equal(on_named_faces(relevance, on("wheel")), on("wheel"))
    assert not on_named_faces(relevance, on("roof")).any()


def test_no_badge_goes_on_a_side_with_only_stray_paint(model, monkeypatch):
    relevance = (on("boot") & (CAR.mesh.normals[:, 1] > 0.9)) + 0.1 * on("grille") * 1.5
    page = model.atlas("car")
    page = replace(
        page, mesh=CAR.mesh, relevance=relevance[None] * CAR.mesh.areas, concepts=page.concepts[:1]
    )
    badges = []
    monkeypatch.setattr(render, "badge", lambda *arguments: badges.append(arguments))
    for azimuth, count in (0, 1), (180, 2):  # the legend has one too
        badges.clear()
        render.MeshView(page, azimuth, 5).png()
        assert len(badges) == count


@pytest.mark.parametrize("shape", SHAPES)
def test_each_of_twenty_concepts_that_lies_on_a_part_is_named_after_it(shape):
    anatomy = Anatomy([], built_in_mesh(shape))
    parts = np.resize(anatomy.names, 20).tolist()
    sightings = seen([on(part, anatomy) for part in parts], anatomy)
    assert [name.part for name in name_concepts(sightings, sightings)] == parts


def test_the_built_in_concepts_lie_on_the_parts_that_they_are_named_after(model):
    for page in model.bundle.atlas:
        assert all(f.part and f.named_by in ("labels", "model") for f in page.concepts)
        pairs = zip(page.concepts, page.relevance, strict=True)
        drawn = [(f, row) for f, row in pairs if f.part in page.mesh.part_names]
        assert drawn
        for facts, row in drawn:
            painted = {page.mesh.part_names[n] for n in page.mesh.parts[row > 0]}
            assert painted == ({facts.part} if facts.presence else set())


@pytest.mark.slow
def test_concepts_at_labelled_wheels_are_named_as_wheels_or_low_parts(model, voc):
    hits = wheel_names(model, voc / "objects.csv", every=4)
    assert sum(map(len, hits.values())) > 50
    assert np.mean([hit for found in hits.values() for hit in found]) >= 0.8


def test_the_larger_model_is_whole_and_has_the_default_ones_recipe_and_main_parts(model):
    larger = Bundle(locate("pascal12-base"))  # its backbone is not needed
    assert larger.manifest.backbone.repository == "facebook/dinov2-base"
    recipe = model.bundle.manifest.recipe
    assert larger.manifest.recipe == recipe | {"backbone": "facebook/dinov2-base"}
    ours, theirs = (
        {f"{page.name}/{c.part}" for page in bundle.atlas for c in page.concepts}
        for bundle in (model.bundle, larger)
    )
    # Each is near the least area that gets a concept, so only one of the two fits has it.
    assert (ours - theirs, theirs - ours) == ({"car/tail light"}, {"motorbike/frame"})
