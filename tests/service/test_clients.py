"""Our own client, tritonclient and KServe's protocol, each against a real server."""

import base64
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import cave
from cave.errors import UnsupportedFormatError
from tests.support.photos import ROOT, blobs, encode
from tests.support.servers import assert_problem, free_port, metric, serving, wait_for

PHOTOS = [encode(blobs(seed)) for seed in range(3)]
ASKED = {"box": (8, 4, 90, 60), "versus": "auto", "pose": True, "objects": True, "verify": True}


@pytest.fixture(scope="module")
def remote(client):
    with cave.connect(str(client.base_url)) as model:
        yield model


@pytest.fixture
def tritons(client):
    with triton.InferenceServerClient(f"127.0.0.1:{client.base_url.port}") as theirs:
        yield theirs


def tensor(elements, binary=True):
    given = triton.InferInput("image", [len(elements)], "BYTES")
    return [given.set_data_from_numpy(np.array(elements, object), binary)]


@pytest.mark.parametrize(
    "options", [{}, ASKED, {"hide": ["spoon/0", (0, 0, 30, 30)], "threshold": 0}]
)
@pytest.mark.parametrize("photo", [PHOTOS[0], blobs(1), np.asarray(blobs(2)) / 255], ids=range(3))
def test_a_remote_model_answers_as_a_loaded_one(remote, tiny, photo, options):
    assert remote.classify(photo, **options) == tiny.classify(photo, **options)
    theirs, ours = (model.explain(photo, **options) for model in (remote, tiny))
    assert theirs.to_dict("npy") == ours.to_dict("npy") and theirs.picture() == ours.picture()


def test_a_remote_model_has_the_same_atlas_and_errors(remote, tiny):
    theirs, ours = remote.atlas("<B>CAFÉ & co"), tiny.atlas("<b>café & co")
    assert theirs.concepts == ours.concepts and np.allclose(theirs.values, ours.values, atol=1e-3)
    with pytest.raises(UnsupportedFormatError):
        remote.classify(b"not a photo")
    with pytest.raises(cave.PhotoError, match="damaged|truncated"):  # noqa: RUF043
        remote.classify(encode(blobs(0), "JPEG")[:900])
    with pytest.raises(cave.OptionError, match="outside"):
        remote.classify(PHOTOS[0], box=(500, 500, 600, 600))
    with pytest.raises(cave.ServiceError, match="cannot reach"):
        cave.connect(f"http://127.0.0.1:{free_port()}")


def test_the_client_waits_as_it_is_told_and_sends_its_key(tiny, monkeypatch):
    free, classify = threading.Event(), tiny.classify
    monkeypatch.setattr(tiny, "classify", lambda *a, **k: free.wait(30) and classify(*a, **k))
    with serving(tiny, queue_length=0, api_keys="clé") as client, ThreadPoolExecutor(2) as pool:
        url, client.headers = str(client.base_url), {b"X-API-Key": "clé".encode()}
        with pytest.raises(cave.ServiceError) as refused:
            cave.connect(url)
        assert (refused.value.status, refused.value.code) == (401, "bad_api_key")
        patient = cave.connect(url, api_key="clé")
        answers = [pool.submit(patient.classify, PHOTOS[0]) for _ in range(2)]
        wait_for(lambda: metric(client, 'cave_refusals_total{code="queue_full"}'))
        with pytest.raises(cave.ServiceError, match="queue is full"):
            cave.connect(url, api_key="clé", patience=0).classify(PHOTOS[0])
        free.set()
        assert answers[0].result() == answers[1].result()


@pytest.mark.parametrize("where", ["tiny", "remote"])
def test_many_photos_come_back_in_order_with_their_errors(request, tiny, where):
    photos, boxes = [*PHOTOS, b"junk"] * 3, [None, (0, 0, 40, 40), None, None] * 3
    answers = list(request.getfixturevalue(where).classify_many(iter(photos), boxes, concepts=1))
    wanted = [tiny.classify(p, box=b, concepts=1) for p, b in zip(PHOTOS, boxes[:3], strict=True)]
    assert answers[8:11] == wanted and isinstance(answers[11], cave.PhotoError)


def test_many_photos_share_forward_passes(tiny, monkeypatch):
    model, sizes = cave.load(tiny.bundle.folder, batch=4), []
    extract, queued = model.engine.extractor.extract, model.engine.extractor._batcher._waiting

    def slow(images):
        if not sizes:
            wait_for(lambda: len(queued) >= 4)
        sizes.append(len(images))
        return extract(images)

    monkeypatch.setattr(model.engine.extractor, "extract", slow)
    assert len(list(model.classify_many(PHOTOS * 4))) == sum(sizes) == 12 and sizes[1] == 4


def test_batch_gives_a_line_for_each_photo(client, tiny):
    files = [("file", (f"é{n}.png", p)) for n, p in enumerate([PHOTOS[0], b"junk", PHOTOS[1]])]
    reply = client.post("/batch", files=files, data={"concepts": "1"})
    first, bad, last = map(json.loads, reply.text.splitlines())
    assert first == {"file": "é0.png", **tiny.classify(PHOTOS[0], concepts=1).to_dict()}
    assert (bad["file"], bad["code"], last["file"]) == ("é1.png", "unsupported_format", "é2.png")
    assert_problem(client.post("/batch", files=files * 11), 413, "32 photos")
    assert_problem(client.post("/batch?target=fork", files=files), 422, "fork")
    assert_problem(client.post("/batch", content=PHOTOS[0]), 400, "multipart")


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_the_librarys_answers(tritons, tiny, binary):
    elements = PHOTOS if binary else list(map(base64.b64encode, PHOTOS))
    names = "label", "probabilities", "answer"
    outputs = None if binary else [triton.InferRequestedOutput(name, False) for name in names]
    result = tritons.infer(
        "tiny", tensor(elements, binary), outputs=outputs, parameters={"concepts": 1}
    )
    wanted = [tiny.classify(photo, concepts=1) for photo in PHOTOS]
    labels = [text.decode() if binary else text for text in result.as_numpy("label")]
    assert labels == [answer.label or "" for answer in wanted]
    chances = [list(answer.probabilities.values()) for answer in wanted]
    assert np.allclose(result.as_numpy("probabilities"), chances)
    assert list(map(json.loads, result.as_numpy("answer"))) == [a.to_dict() for a in wanted]


def test_tritonclient_reads_the_probes_the_metadata_and_the_errors(tritons, tiny):
    assert tritons.is_server_live() and tritons.is_server_ready()
    assert tritons.is_model_ready("tiny", tiny.version) and not tritons.is_model_ready("tiny", "1")
    assert "binary_tensor_data" in tritons.get_server_metadata()["extensions"]
    assert tritons.get_model_metadata("tiny")["outputs"][2]["shape"] == [-1, 3]
    with pytest.raises(InferenceServerException, match=r"photo 2: .*not a supported"):
        tritons.infer("tiny", tensor([PHOTOS[0], b"junk"]))
    with pytest.raises(InferenceServerException, match=r"404.*no model 'other'"):
        tritons.infer("other", tensor(PHOTOS))
    with pytest.raises(InferenceServerException, match="32 photos"):
        tritons.infer("tiny", tensor(PHOTOS * 12))


@pytest.mark.parametrize(
    "given",
    [
        {"name": "x"},
        {"datatype": "FP32"},
        {"shape": [2]},
        {"data": [1]},
        {"parameters": {"binary_data_size": 9}},
    ],
)
def test_a_bad_tensor_is_refused(client, given):
    good = {"name": "image", "shape": [1], "datatype": "BYTES", "data": ["AAAA"]}
    reply = client.post("/v2/models/tiny/infer", json={"inputs": [good | given]})
    assert reply.status_code == 400 and "cannot be read" in reply.json()["error"]


def test_kserve_predicts_and_explains_under_the_same_keys(tiny):
    text = base64.b64encode(PHOTOS[0]).decode()
    body = {"instances": [text, {"image": {"b64": text}}], "parameters": {"concepts": 2}}
    with serving(tiny, api_keys="k") as client:
        for route in (
            "/v1/models/tiny:predict",
            "/v1/models/tiny:explain",
            "/v2/models/tiny/infer",
            "/batch",
        ):
            assert client.post(route, json=body).status_code == 401
        assert client.get("/v2/health/ready").json() == {"ready": True}
        client.headers = {"X-API-Key": "k"}
        predictions = client.post("/v1/models/tiny:predict", json=body).json()["predictions"]
        explanations = client.post("/v1/models/tiny:explain", json=body).json()["explanations"]
    assert predictions == [tiny.classify(PHOTOS[0], concepts=2).to_dict()] * 2
    assert explanations == [tiny.explain(PHOTOS[0], concepts=2).to_dict()] * 2


@pytest.mark.slow
def test_kserves_own_client_reads_the_probes_the_keys_and_the_errors(client):
    if not (python := os.environ.get("CAVE_TEST_KSERVE")):
        pytest.skip("set CAVE_TEST_KSERVE to a Python that has kserve")
    words = python, ROOT / "tests/support/kserve_scenario.py", str(client.base_url)
    done = subprocess.run(words, input=PHOTOS[0], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.count(b"photo 1: ") == 2
    assert client.get("/v2/models").json() == {"models": ["tiny"]}
    assert client.get("/").text.startswith("<!doctype html>")


def test_a_socks_proxy_does_not_stop_a_host_that_is_excused_from_it(client, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{client.base_url.port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert cave.connect(str(client.base_url)).name == "tiny"


def test_json_takes_as_many_hidden_boxes_as_a_query_does(client):
    body = {"image": base64.b64encode(PHOTOS[0]).decode(), "hide": [[0, 0, 20, 20]] * 500}
    assert client.post("/classify", json=body).json()["hidden"]
