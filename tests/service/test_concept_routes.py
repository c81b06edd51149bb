import io
from urllib.parse import quote

import numpy as np
import pytest
import trimesh

import cave
from cave.pictures.palette import rgb
from tests.support.photos import FIXTURES, decode, difference
from tests.support.servers import assert_problem, serving


def test_classes_and_their_concepts(client):
    classes = client.get("/concepts").json()["classes"]
    assert classes[0] == {"name": "Kettle", "concepts": 4, "consistency": 0.5}
    page = client.get(f"/concepts/{quote('<B>CAFÉ & co')}").json()
    assert page["class"] == "<b>café & co"
    assert page["measured_on"] == {"mesh": "volume", "split": "val", "photos": 4}
    assert [(c["id"], c["consistency"]) for c in page["concepts"][:2]] == [
        ("<b>café & co/0", None),
        ("<b>café & co/1", 0.5),
    ]


def test_default_views_are_hits_and_other_views_become_hits(client, tiny):
    for concept in (None, 2):
        reply = client.get("/concepts/spoon/mesh", params={"concept": concept})
        assert (
            reply.headers["x-cache"] == "hit"
            and reply.content == tiny.bundle.atlas.renders[2, concept]
        )
    first, second = (client.get(f"/concepts/spoon/mesh?size=300&azimuth={a}") for a in (-160, 200))
    assert (first.headers["x-cache"], second.headers["x-cache"]) == ("miss", "hit")
    assert first.content == second.content and decode(first.content).size == (300, 300)


def test_etags(client):
    tag = client.get("/concepts/spoon/mesh").headers["etag"]
    again = client.get("/concepts/SPOON/mesh", headers={"If-None-Match": f'"other", {tag}'})
    assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", tag)
    assert (
        client.get("/concepts/spoon/mesh?concept=1", headers={"If-None-Match": tag}).status_code
        == 200
    )


@pytest.mark.parametrize("kind", ["glb", "ply"])
def test_mesh_files_hold_the_json_mesh_in_its_colours(client, kind):
    plain = client.get("/concepts/kettle/mesh?format=json").json()
    values = np.array([concept["values"] for concept in plain["concepts"]])
    assert values.shape == (4, len(plain["faces"])) and (values.min(), values.max()) == (0, 1)
    data = client.get(f"/concepts/kettle/mesh?format={kind}").content
    mesh = trimesh.load_mesh(io.BytesIO(data), file_type=kind, process=False)
    corners = np.array(plain["vertices"])[plain["faces"]]
    expected = np.array([rgb(index) for index in values.argmax(axis=0)])
    if kind == "glb":
        corners, expected = (
            np.stack([corners[..., 0], corners[..., 2], -corners[..., 1]], -1),
            255 * (expected / 255) ** 2.2,
        )
    assert mesh.triangles == pytest.approx(corners, abs=1e-4)
    assert np.abs(mesh.visual.vertex_colors[mesh.faces[:, 0], :3] - expected).max() <= 1


def test_errors(client):
    assert_problem(client.get("/concepts/zebra"), 404, "Kettle", "spoon")
    assert_problem(client.get("/concepts/spoon/mesh?concept=4"), 404, "0 to 3")
    for query in ("size=9", "azimuth=nan", "elevation=91", "format=obj", "colour=red"):
        assert_problem(client.get(f"/concepts/spoon/mesh?{query}"), 422, query.partition("=")[0])


def test_the_built_in_renders_are_what_the_renderer_draws(model):
    with serving(model) as client:
        for name in model.classes:
            assert len(client.get(f"/concepts/{name}").json()["concepts"]) == 20
        stored, fresh = (client.get(f"/concepts/car/mesh?azimuth={a}") for a in (-40, -40.1))
        assert (stored.headers["x-cache"], fresh.headers["x-cache"]) == ("hit", "miss")
        assert difference(*(decode(r.content).convert("RGB") for r in (stored, fresh))) < 2
        assert client.get("/model").json()["figures"] == model.bundle.manifest.figures


@pytest.mark.parametrize(
    ("settings", "headers", "status"),
    [
        ({}, {}, 200),
        ({}, {"Host": "[::1]:8000"}, 200),
        ({}, {"X-Forwarded-For": "192.0.2.1"}, 403),
        ({"allowed_hosts": "Cave.test"}, {"Host": "cave.test"}, 403),
        ({"host": "0.0.0.0"}, {}, 403),
        ({"host": "0.0.0.0", "public_examples": True}, {"Host": "cave.test"}, 200),
        ({"api_keys": "k"}, {"Host": "cave.test", "X-API-Key": "k"}, 200),
    ],
)
def test_patches_of_the_training_photos_stay_on_the_machine_unless_allowed(
    own, settings, headers, status
):
    with serving(own, **settings) as client:  # It listens on loopback, whatever `host` says.
        reply = client.get("/concepts/red/examples?concept=0", headers=headers)
        listed = client.get("/concepts/red", headers=headers).json()["concepts"][0]["examples"]
    assert (reply.status_code, bool(listed)) == (status, status == 200)
    assert status == 200 or "CAVE_PUBLIC_EXAMPLES" in reply.json()["detail"]


@pytest.fixture(scope="module")
def own():
    return cave.load(FIXTURES / "released-3/fooled")


def test_a_service_on_loopback_refuses_another_name_for_it(client):
    assert_problem(client.get("/model", headers={"Host": "other.test"}), 403, "CAVE_ALLOWED_HOSTS")
    assert client.get("/healthz", headers={"Host": "other.test"}).status_code == 200
