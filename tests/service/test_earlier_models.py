"""A client that pinned an earlier built-in model still gets it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from cave import BundleError, load
from cave_service import settings
from tests.support.answers import assert_holds
from tests.support.photos import FIXTURES, MOTORBIKE_BOX, encode, motorbike
from tests.support.servers import assert_problem, serving

RELEASED, SECOND = "412f5e1e50d7bc29", "367d1735ce1a057d"


@pytest.fixture
def loads(monkeypatch):
    calls = []
    monkeypatch.setattr(settings, "load", lambda *a, **k: calls.append(a[0]) or load(*a, **k))
    return calls


def test_the_released_version_loads_once_on_first_use_and_answers_as_it_did(model, loads):
    recorded = json.loads((FIXTURES / "released-1/built-in.json").read_bytes())
    options = {"box": ",".join(map(str, MOTORBIKE_BOX)), "pose": True, "objects": True}
    photo = encode(motorbike())
    with serving(model, precision="int8") as client:

        def ask(wanted):
            params = options | {"model": wanted}
            return client.post("/classify", params=params, content=photo).json()

        assert ask("pascal12")["model"]["version"] == model.version != RELEASED and not loads
        with ThreadPoolExecutor(2) as pool:
            by_version, by_name = pool.map(ask, [RELEASED, "pascal12-resnet"])
        assert by_version == by_name and len(loads) == 1
        for field in ("model", "label", "logits", "probabilities", "recognition", "pose"):
            assert_holds(by_version[field], recorded[field], tolerance=1e-3)

        assert client.get(f"/model?model={RELEASED}").json()["payment"] == "match"
        first = by_version["concepts"][0]
        listed = client.get(f"/concepts/motorbike?model={RELEASED}").json()["concepts"]
        assert listed[first["index"]]["name"] == first["name"]
        meshes = [client.get(f"/concepts/car/mesh?model={m}") for m in (RELEASED, "")]
        assert meshes[0].content != meshes[1].content and meshes[0].headers["X-Cache"] == "hit"
        assert_problem(client.get("/concepts?model=other"), 409, "pascal12-resnet", RELEASED)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_second_release_is_answered_on_the_same_backbone(precision):
    recorded = json.loads((FIXTURES / "built-in-2.json").read_bytes())
    params = {"box": ",".join(map(str, MOTORBIKE_BOX)), "pose": True, "model": SECOND}
    with serving(model := load(precision=precision), precision=precision) as client:
        answer = client.post("/classify", params=params, content=encode(motorbike())).json()
        assert answer["model"]["version"] == SECOND != model.version
        assert answer["engine"]["precision"] == precision
    if precision == "fp32":
        assert_holds(answer, recorded, tolerance=1e-3)
    earlier = load("pascal12-mesh", precision=precision)
    first, second = (each.engine.extractor.session.sessions[0] for each in (model, earlier))
    assert first is second


def test_a_failed_load_is_tried_again_and_harms_no_other_request(model, monkeypatch):
    def unreachable(*_, **__):
        raise BundleError("cannot download the backbone")

    with serving(model) as client:
        with monkeypatch.context() as patch:
            patch.setattr(settings, "load", unreachable)
            assert_problem(client.get(f"/model?model={RELEASED}"), 503, "could not be loaded")
        assert client.get("/model").json()["version"] == model.version
        assert client.get(f"/model?model={RELEASED}").json()["version"] == RELEASED


def test_a_service_of_ones_own_model_serves_no_other(client, png):
    assert_problem(client.post(f"/classify?model={RELEASED}", content=png), 409, "tiny")
