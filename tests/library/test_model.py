import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from threadpoolctl import ThreadpoolController

import cave
from cave.errors import OutOfMemoryError
from cave.graph import sessions
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.pictures.palette import colour, rgb
from tests.support.answers import assert_conserved
from tests.support.photos import MOTORBIKE_BOX, TINY, blobs, decode, encode, motorbike

needs_no_gpu = pytest.mark.skipif(sessions._has_gpu(), reason="this host has a GPU")


@pytest.mark.parametrize("box", [None, MOTORBIKE_BOX])
def test_a_real_motorbike_is_recognised_and_explained(model, box):
    answer = model.explain(motorbike(), box=box, concepts=20)
    assert answer.label == "motorbike" and answer.confidence > 0.8 and len(answer.concepts) >= 5
    assert sum(c.contribution for c in answer.concepts) == pytest.approx(answer.logits["motorbike"])
    assert sum(answer.probabilities.values()) == pytest.approx(1)
    assert_conserved(answer)
    short = model.classify(motorbike(), box=box, concepts=20)
    assert short.logits == answer.logits
    assert [(c.id, c.box) for c in short.concepts] == [(c.id, c.box) for c in answer.concepts]


def test_a_lead_is_over_the_best_of_the_other_classes(model):
    reading = model.engine.read(Photo(motorbike()), Box(*MOTORBIKE_BOX))
    features = reading.features[:, reading.grid.counted]
    cosines = model.engine.head.vectors @ (features / np.linalg.norm(features, axis=0))
    first = model.classes.index("motorbike") * 20
    rivals = np.delete(cosines, range(first, first + 20), axis=0).max(axis=0)
    for concept in model.classify(motorbike(), box=MOTORBIKE_BOX).concepts:
        won = cosines.argmax(axis=0) == first + concept.index
        assert concept.lead == pytest.approx((cosines.max(axis=0) - rivals)[won].mean(), abs=1e-4)


def test_the_relevance_lies_on_the_motorbike(model):
    answer = model.explain(motorbike())
    total, (x0, y0, x1, y1) = sum(concept.heatmap for concept in answer.concepts), MOTORBIKE_BOX
    assert total[y0:y1, x0:x1].sum() > 0.85 * total.sum()  # the box is 67% of the photo


def test_a_mirrored_photo_has_a_mirrored_viewpoint(model):
    mirrored = motorbike().transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    right, left = (model.classify(photo, pose=True).pose for photo in (motorbike(), mirrored))
    assert 240 < right.azimuth < 330 and 30 < left.azimuth < 120  # it faces image-right


def test_real_photos_of_every_class_conserve(model, voc):
    rows = [line.split(",") for line in (voc / "objects.csv").read_text().splitlines()[1:]]
    for row in {row[1]: row for row in rows if row[2] == "val"}.values():
        answer = model.explain(voc / row[0], box=row[3:7], concepts=20)
        assert answer.concepts
        assert_conserved(answer)


@pytest.mark.parametrize("kind", ["black", "white", "noise"])
def test_blank_photos_get_no_label_and_stay_finite(model, kind):
    noise = np.random.default_rng(0).integers(0, 256, (200, 700, 3), np.uint8)
    pixels = {"black": 0 * noise, "white": 0 * noise + 255, "noise": noise}[kind]
    answer = model.explain(pixels, concepts=20, pose=True)
    assert answer.label is None and np.isfinite(list(answer.probabilities.values())).all()
    assert_conserved(answer)
    assert answer.overlay().getpixel((699, 2)) == (0, 0, 0)  # the notice's banner

    # Background wins these cells, so make them all pay, to put the rules to work.
    reading = model.engine.read(Photo(pixels), Box(0, 0, 700, 200))
    payments = np.ones(reading.match.payments.shape)
    assert model.engine.trace(reading, payments).sum(dtype=float) == pytest.approx(
        payments.sum(), rel=1e-3
    )


def test_concept_maps_add_up_to_the_class_map(model):
    engine, label = model.engine, model.classes.index("motorbike")
    reading = engine.read(Photo(motorbike()), Box(*MOTORBIKE_BOX))
    own = reading.match.won_by(label)
    whole = engine.trace(reading, reading.match.payments * own)
    assert (
        np.abs(engine.maps(reading, label, range(20)).sum(axis=0) - whole).sum()
        < 1e-4 * whole.sum()
    )


@pytest.mark.slow
def test_a_resnets_shared_routes_stay_within_1_percent_of_a_pass_for_each_concept(
    resnet_model, voc
):
    engine, errors = resnet_model.engine, []
    for path in sorted(voc.glob("*/*.jpg"))[::500]:
        reading = engine.read(photo := Photo(path), Box(0, 0, *photo.size))
        label = int(reading.match.logits.argmax())
        chosen = reading.match.strongest(label)[:3]
        fast, exact = (engine.maps(reading, label, chosen, e) for e in (False, True))
        errors += [np.abs(a - b).sum() / b.sum() for a, b in zip(fast, exact, strict=True)]
    assert len(errors) > 10 and 0 < max(errors) < 0.01


def test_a_map_does_not_depend_on_which_others_were_asked_for(model):
    one, many = (model.explain(motorbike(), concepts=n).concepts[0].heatmap for n in (1, 20))
    assert np.abs(one - many).sum() < 1e-5 * one.sum()


def test_classify_and_explain_give_the_same_logits_for_a_large_photo(model):
    photo = encode(motorbike().resize((3000, 2000)), "JPEG")
    assert model.classify(photo).logits == model.explain(photo).logits


def test_calls_repeat_exactly_even_from_threads(tiny):
    photos = [blobs(seed) for seed in range(12)]
    serial = [tiny.explain(photo).to_dict("npy") for photo in photos]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda photo: tiny.explain(photo).to_dict("npy"), photos)) == serial


@pytest.mark.parametrize("size", [(16, 16), (16, 3000), (5000, 17), (2500, 1900)])
def test_any_shape_can_be_explained_and_drawn(tiny, size, tmp_path):
    answer = tiny.explain(blobs(3, size), pose=True)
    assert_conserved(answer)
    assert answer.region == (0, 0, *size)
    assert answer.overlay().size == answer.concepts[0].heatmap.shape[::-1]
    answer.save(tmp_path / "why.png")
    assert decode((tmp_path / "why.png").read_bytes()).width >= 480


def test_the_overlay_tints_a_concepts_peak_with_its_colour(tiny):
    answer = tiny.explain(blobs(0, (600, 400)), concepts=1)
    (concept,) = answer.concepts
    hot = np.asarray(answer.overlay())[concept.heatmap > 0.85 * concept.heatmap.max()]
    assert np.abs(np.median(hot, axis=0) - rgb(concept.index)).max() < 70
    assert len({colour(index) for index in range(90)}) == 90


def test_numpy_keeps_to_one_thread_while_the_scorecard_is_drawn(tiny, monkeypatch):
    """Its spinning threads would take the cores from the other replicas."""
    blas, seen = ThreadpoolController().select(user_api="blas"), []

    def illustrated(_, parts):
        # SciPy brings a BLAS of its own, and the two are listed in no fixed order.
        seen.extend(pool["num_threads"] for pool in blas.info() if "numpy" in pool["filepath"])
        return parts

    monkeypatch.setattr("cave.scorecard.Scorecard.illustrated", illustrated)
    with blas.limit(limits=2):
        tiny.explain(motorbike())
    assert seen == [1]


def test_no_concepts_is_a_valid_explanation(tiny):
    answer = tiny.explain(blobs(0), concepts=0)
    assert answer.concepts == () and answer.conservation.error == 0


@pytest.mark.parametrize(
    "options", [{"concepts": 5}, {"concepts": -1}, {"concepts": 1.5}, {"target": "fork"}]
)
def test_a_bad_option_is_named(tiny, options):
    with pytest.raises(cave.OptionError, match=next(iter(options))):
        tiny.classify(blobs(0), **options)


@needs_no_gpu
def test_cuda_without_a_gpu_fails_at_load():
    with pytest.raises(cave.DeviceError, match="no NVIDIA GPU"):
        cave.load(TINY, "cuda")


@needs_no_gpu
@pytest.mark.filterwarnings("ignore")
def test_a_gpu_that_onnx_runtime_cannot_use_is_never_passed_off_as_working(monkeypatch, caplog):
    monkeypatch.setattr(sessions, "_has_gpu", lambda: True)
    with pytest.raises(cave.DeviceError, match="does not work"):
        cave.load(TINY, "cuda")
    assert cave.load(TINY, "auto").classify(blobs(0)).engine.provider == "CPUExecutionProvider"
    assert "Running on the CPU" in caplog.text


def test_a_full_arena_fails_one_call_and_not_the_model(monkeypatch):
    """The GPU's arena is the same code. Here it is capped on the CPU, and filled for real."""
    where = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(where, onnxruntime.OrtArenaCfg(4_000_000, 1, -1, -1))
    plain = onnxruntime.SessionOptions

    def capped():
        options = plain()
        options.add_session_config_entry("session.use_env_allocators", "1")
        return options

    monkeypatch.setattr(onnxruntime, "SessionOptions", capped)
    model, held = cave.load(TINY, "cpu", threads=3), []  # sessions of its own
    before = model.explain(blobs(0)).to_dict()
    with pytest.raises(OutOfMemoryError):
        for _ in range(500):
            held.append(model.engine.read(Photo(blobs(0)), Box(0, 0, 96, 64)))
    held.clear()
    assert model.explain(blobs(0)).to_dict() == before


def test_serving_imports_nothing_from_the_train_extra(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(blobs(0)))
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "scipy", "sklearn", "matplotlib", "networkx"]))
import cave, cave_service.cli, cave_service.server
from cave.pictures import mesh_files, render
model = cave.load({str(TINY)!r})
model.explain("a.png", pose=True).save("why.png")
atlas = model.atlas("spoon")
files = [mesh_files.mesh_file(atlas, 0, kind)[:3] for kind in ("glb", "ply")]
print(render.MeshView(atlas).png()[1:4], *files)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "b'PNG' b'glT' b'ply'\n", result.stderr


def test_large_photos_take_turns_and_small_ones_pass_them(monkeypatch):
    monkeypatch.setattr("cave.model.LARGE", 100 * 100)
    model, large = cave.load(TINY), encode(blobs(0, (200, 200)))
    with pytest.raises(cave.PhotoError):  # a failure gives the turn back
        model.classify(large[:500])
    with ThreadPoolExecutor(1) as pool:
        with model._large:
            waiting = pool.submit(model.classify, large)
            assert model.classify(blobs(0)).image.width == 96
            assert not wait([waiting], timeout=0.3).done
        assert waiting.result().image.width == 200


def test_classifying_builds_no_tracer_and_explaining_outlives_the_folder(tmp_path, tiny):
    model = cave.load(shutil.copytree(TINY, tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    model.classify(blobs(0), pose=True, objects=True)
    assert not hasattr(model.engine.tracer, "_rules")
    assert model.explain(blobs(0)).to_dict() == tiny.explain(blobs(0)).to_dict()
    assert hasattr(model.engine.tracer, "_rules")
