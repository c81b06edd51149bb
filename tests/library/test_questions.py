"""Why not that, what if this were hidden, and why no label."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

import cave
from cave.arrays import unit
from cave.bundle.atlas import ClassAtlas, ConceptFacts
from cave.contrast import CellContest, in_view
from cave.engine import Reading
from cave.geometry.camera import Pose
from cave.head.matching import MatchingHead
from cave.options import parse_hide
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Framing
from cave.photos.grid import Grid
from cave.photos.hiding import GREY
from cave.pictures.lettering import font
from cave.pictures.overlay import draw_overlay
from cave.summary import summarise
from cave.verdict import concepts_of, judge, parts_of
from cave.what_if import known_names
from tests.support.photos import MOTORBIKE_BOX, motorbike


def at(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def cos(degrees):
    return np.cos(np.radians(degrees))


def page(name, *concepts):
    unmeasured = dict.fromkeys(("consistency", "strict_consistency", "on_mesh"))
    facts = [
        ConceptFacts(name=n, part=part, importance=0, presence=seen, usual=0.9, **unmeasured)
        for n, part, seen in concepts
    ]
    return ClassAtlas(name, None, None, facts, None)


@pytest.fixture
def four_cells():
    """Concepts and cells are directions in a plane. Car wins the top two, and bus the third."""
    head = replace(
        MatchingHead.of(["car", "bus"], [at(0, 30), at(90, 140)], at(270)), payment="lead"
    )
    framing = Framing(height=32, width=32, fill=1, max_stretch=1, padding=GREY, counted="box")
    grid = Grid(framing.frame((64, 64), cave.Box(0, 0, 64, 64)), 16)
    features = at(0, 30, 80, 270).T.reshape(2, 2, 2)
    match = head.match(features, grid.counted)
    return head, Reading(grid, None, None, features, None, match, {})


CAR = page("car", ("front wheel", "wheel", 1), ("rear wheel", "wheel", 1))
BUS = page("bus", ("door", "door", 0.5), ("route sign", None, 0.8))


def test_a_contrast_by_hand(four_cells):
    head, reading = four_cells
    found = CellContest(SimpleNamespace(head=head), reading, 0, 1).contrast(CAR, BUS)
    ahead, behind = [1 / 4, (1 - cos(60)) / 4], (cos(10) - cos(50)) / 4
    assert [side.margin for side in found.for_] == pytest.approx(ahead)
    assert [(s.id, s.margin, s.box) for s in found.against] == [
        ("bus/0", pytest.approx(behind), (0, 32, 32, 64))
    ]
    assert found.margin == pytest.approx(sum(ahead) - behind)
    (missing,) = found.missing
    assert (missing.name, missing.presence, missing.usual) == ("route sign", 0.8, 0.9)
    assert missing.similarity == pytest.approx(cos(110)) and found.nearest.id == "bus/0"


def test_similarities_and_parts_by_hand(four_cells):
    head, reading = four_cells
    assert judge(head, reading).similarities == pytest.approx({"car": 1, "bus": cos(60) / 2})
    (wheel,) = parts_of(concepts_of(reading, CAR, 0), CAR)
    assert (wheel.name, wheel.concepts, wheel.box) == ("wheel", ("car/0", "car/1"), (0, 0, 64, 32))
    assert (wheel.contribution, wheel.share) == pytest.approx(((1 + 1 - cos(60)) / 2 / 4, 1))


@pytest.fixture(params=["model", "resnet_model"])
def either(request):
    return request.getfixturevalue(request.param)


def test_why_not_has_something_to_show_in_old_and_new_models(either):
    answer = either.explain(motorbike(), box=MOTORBIKE_BOX, versus="Sofa", concepts=1)
    found = answer.contrast
    assert not found.against and len(found.missing) == 5 and "sofa" in answer.summary
    assert sum(side.margin for side in found.for_) == pytest.approx(found.margin)
    assert found.heatmaps.for_.sum() == pytest.approx(found.margin, rel=0.05)
    assert not found.heatmaps.against.any()
    assert set(answer.to_dict()["contrast"]["heatmaps"]) == {"for", "against"}
    assert sum(p.contribution for p in answer.parts) == pytest.approx(answer.logits["motorbike"])
    assert either.classify(motorbike(), versus="auto").contrast.rival == "bicycle"


def test_hidden_pixels_are_grey_and_pay_nothing_and_verify_measures_just_that(either):
    plain = either.classify(motorbike(), verify=True, concepts=1)
    for hide, effect in (
        (plain.concepts[0].id, plain.concepts[0].effect),
        (
            plain.parts[0].name.upper(),
            plain.parts[0].effect,
        ),
    ):
        hidden = either.classify(motorbike(), hide=hide)
        assert hidden.hidden.logits == plain.logits and effect < 0
        assert hidden.logits["motorbike"] - plain.logits["motorbike"] == pytest.approx(effect)
    by_hand = motorbike().copy()
    by_hand.paste(GREY, (100, 200, 400, 480))
    answer = either.explain(motorbike(), hide=(100, 200, 400, 480), concepts=0)
    greyed = either.engine.read(Photo(by_hand), cave.Box(0, 0, *by_hand.size), traceable=False)
    shown = ~cave.Box(100, 200, 400, 480).holds(greyed.grid.centres)
    wanted = [greyed.match.paid_to(label)[shown].sum() for label in range(len(either.classes))]
    assert list(answer.logits.values()) == pytest.approx(wanted, abs=1e-6)
    assert answer.view.getpixel((250, 300)) == GREY and plain.parts[1].effect is None


def test_a_part_is_hidden_by_the_plural_that_the_summary_uses(model):
    assert "wheels" in model.classify(motorbike()).summary
    one, both = (model.classify(motorbike(), hide=name) for name in ("wheel", "wheels"))
    assert one.hidden.boxes == both.hidden.boxes and "This is with wheels hidden." in both.summary


def test_the_summary_gives_no_slight_part(model):
    answer = model.classify(motorbike())
    parts = tuple(replace(p, share=s) for p, s in zip(answer.parts, (0.99, 0.01), strict=False))
    assert "(1%)" not in summarise(replace(answer, parts=parts), {})


def test_after_one_part_is_hidden_an_effect_is_still_what_hiding_does(model):
    first = model.classify(motorbike()).parts[0]
    now = model.classify(motorbike(), hide=first.id, target="motorbike", verify=True, concepts=3)
    assert all(part.hidden == (part.id == first.id) for part in now.parts)
    assert "wheels hidden" in now.summary and "/" not in now.summary and "fallen by" in now.summary
    for part in [part for part in now.parts[:3] if not part.hidden]:
        after = model.classify(motorbike(), hide=[first.id, part.id])
        assert after.logits["motorbike"] - now.logits["motorbike"] == pytest.approx(part.effect)


def test_grey_paint_pays_no_class_even_one_that_is_grey(tiny):
    grey = Image.new("RGB", (96, 64), GREY)
    features = tiny.engine.read(Photo(grey), cave.Box(0, 0, 96, 64)).features
    vectors = tiny.engine.head.vectors.copy()
    vectors[tiny.engine.head.rows[0][0]] = unit(features.mean(axis=(1, 2)))
    fooled = cave.load(tiny.bundle.folder)
    fooled.engine = replace(fooled.engine, head=replace(fooled.engine.head, vectors=vectors))
    assert fooled.classify(grey).logits[tiny.classes[0]] > 0.5
    assert not any(fooled.classify(grey, hide=(0, 0, 96, 64)).logits.values())


def test_a_name_with_a_semicolon_can_be_hidden():
    atlas = [page("salt; fine", ("grain", "grain", 1))]
    found = known_names(parse_hide("salt; fine/0;grain;1,2,30,40"), atlas)
    assert found == ["salt;fine/0", "grain", cave.Box(1, 2, 30, 40)]


def test_a_part_is_won_lost_or_missing_and_never_two_of_those(model, four_cells):
    head, reading = four_cells
    bus = page("bus", ("rear wheel", "wheel", 0.5), ("front wheel", "wheel", 0.8))
    found = CellContest(SimpleNamespace(head=head), reading, 0, 1).contrast(CAR, bus)
    assert [(p.name, p.margin) for p in found.parts] == [("wheel", pytest.approx(found.margin))]
    assert not found.missing


def test_only_what_faces_the_camera_can_be_missing(model):
    car = model.atlas("car")
    for azimuth, seen, unseen in (0, "grille", "boot"), (180, "boot", "grille"):
        names = " ".join(np.array(car.names)[in_view(car, Pose(azimuth, 5))])
        assert seen in names and unseen not in names


def test_the_nearest_other_class_is_the_next_likeliest(model):
    answer = model.classify(motorbike())
    logits = dict.fromkeys(answer.logits, 0.0) | {"motorbike": 0.4, "sofa": 0.1, "bicycle": 0.01}
    assert summarise(replace(answer, logits=logits), {}).endswith("other class is sofa.")


def test_with_no_label_the_summary_speaks_of_the_class_that_was_asked_about(model):
    summary = model.classify(motorbike(), threshold=5, target="train").summary
    assert "matched train" in summary and "nearest is" not in summary
    assert "knows aeroplane, bicycle" in summary


def test_a_slight_part_is_painted_faintly():
    maps = {0: np.zeros((60, 120), np.float32), 1: np.zeros((60, 120), np.float32)}
    maps[0][:, :50], maps[1][:, 70:] = 0.98, 0.01
    picture = np.asarray(draw_overlay(Image.new("RGB", (120, 60), "grey"), maps), float)
    strong, slight = (np.median(np.abs(side - 128)) for side in (picture[:, :50], picture[:, 70:]))
    assert 0 < slight < strong / 3


def test_a_threshold_decides_only_the_label_and_no_label_says_what_came_nearest(model):
    strict = model.classify(motorbike(), threshold=5)
    assert (strict.label, strict.recognition.nearest) == (None, "motorbike")
    assert "where a label needs 5.000" in strict.summary
    assert strict.recognition.box.overlap(cave.Box(*MOTORBIKE_BOX)) > 0.5
    assert model.classify(motorbike()).summary.startswith("A motorbike, mostly for its ")
    blank = model.classify(Image.new("RGB", (200, 200), "blue"))
    assert blank.target == max(blank.similarities, key=blank.similarities.get)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"hide": "sprocket"}, "'sprocket' is no concept or part"),
        ({"hide": "motorbike/20"}, "no concept or part"),
        ({"hide": "1,2,3"}, "hide: box must be four numbers"),
        ({"hide": 7}, "names or boxes"),
        ({"hide": ["1,2,3,4"] * 501}, "over 500 items"),
        ({"hide": "backrest"}, "motorbike has no part 'backrest'"),
        ({"versus": "zebra"}, "versus: there is no class"),
        ({"versus": "car", "target": "CAR"}, "the same class"),
        ({"threshold": float("nan")}, "threshold must be a number"),
    ],
)
def test_a_bad_question_names_its_fault(model, options, words):
    with pytest.raises(cave.OptionError, match=words):
        model.classify(motorbike(), **options)


def test_a_faint_rival_gets_a_faint_bar(model):
    answer = model.explain(motorbike(), concepts=1)
    logits = dict.fromkeys(answer.logits, 0.0) | {"motorbike": 0.4, "chair": 0.004}
    concept = replace(answer.concepts[0], contribution=0.004, share=1.0)
    picture = replace(answer, logits=logits, target="chair", concepts=(concept,)).picture()
    legend = np.asarray(picture)[answer.view.height :, picture.width * 14 // 32 :]
    own = (legend == np.array(Image.new("RGB", (1, 1), concept.colour))).all(axis=2)
    assert 0 < own.sum(axis=1).max() < 0.02 * picture.width


def test_latin_greek_and_cyrillic_have_letters_and_a_bad_font_is_named(monkeypatch):
    def drawn(letter):
        picture = Image.new("L", (40, 40))
        ImageDraw.Draw(picture).text((5, 5), letter, 255, font(24))
        return picture.tobytes()

    assert drawn("車") == drawn("輪") and drawn("車") not in map(drawn, "üłΩЖї")
    monkeypatch.setenv("CAVE_FONT", "nowhere.ttf")
    with pytest.raises(cave.OptionError, match=r"CAVE_FONT is 'nowhere\.ttf'"):
        cave.load()


def test_a_concept_that_comes_as_near_as_usual_is_not_missing(model):
    engine, photo = model.engine, Photo(motorbike())
    labels = [engine.head.classes.index(name) for name in ("motorbike", "bus")]
    contest = CellContest(engine, engine.read(photo, Box(0, 0, *photo.size), False), *labels)
    own, rival = model.atlas("motorbike"), model.atlas("bus")
    first = contest.contrast(own, rival).missing[0]
    concepts = [*rival.concepts]
    concepts[first.index] = concepts[first.index].model_copy(update={"usual": first.similarity})
    missing = contest.contrast(own, replace(rival, concepts=concepts)).missing
    assert first.similarity > 0 and missing and first.id not in [each.id for each in missing]


def test_a_box_that_is_too_small_gets_no_label_at_any_threshold(model):
    photo = motorbike().crop(MOTORBIKE_BOX).resize((32, 32))
    assert model.classify(photo, threshold=0).label == "motorbike"
    answer = model.explain(photo, box=(0, 0, 32, 31), threshold=0)
    assert (answer.label, answer.recognition.score) == (None, 0)
    assert "too small" in answer.summary and "32×32" in answer.summary
