import base64
import re
import shutil
import socket

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from cave_service.settings import Settings
from tests.support.photos import ROOT, TINY
from tests.support.servers import (
    assert_one_line_error,
    assert_problem,
    command,
    free_port,
    metric,
    serve_command,
    serving,
    wait_for,
)

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


def test_the_model_is_described(client, tiny):
    described = client.get("/model").json()
    assert (described["version"], described["input_size"]) == (tiny.version, [56, 72])
    assert described["limits"]["max_bytes"] == 40_000_000
    assert client.get("/readyz").json()["cache"] == "memory"


def test_api_keys_guard_all_but_the_probes_and_docs(tiny, png):
    with serving(tiny, api_keys="first, sécond") as client:
        for route in ("/model", "/metrics", "/concepts", "/concepts/spoon/mesh"):
            assert_problem(client.get(route), 401, "X-API-Key")
        for headers in (
            {},
            {"X-API-Key": "firs"},
            {"Authorization": "Basic first"},
            {"Authorization": "Bearer"},
        ):
            assert_problem(client.post("/classify", content=png, headers=headers), 401)
        for headers in (
            {"X-API-Key": "sécond".encode()},
            {"Authorization": "bearer first", "X-API-Key": "x"},
        ):
            assert client.post("/classify", content=png, headers=headers).status_code == 200
        for route in ("/", "/healthz", "/readyz", "/docs", "/openapi.json"):
            assert client.get(route, follow_redirects=True).status_code == 200


def test_cors_is_off_unless_an_origin_is_listed(client, tiny):
    ours, theirs = {"Origin": "https://app.example"}, {"Origin": "https://other.example"}
    assert "access-control-allow-origin" not in client.get("/model", headers=ours).headers
    with serving(tiny, cors_origins="https://app.example/", api_keys="key") as guarded:
        asking = {
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "x-api-key,content-type",
        }
        assert guarded.options("/explain", headers=ours | asking).status_code == 200
        assert (
            guarded.get("/model", headers=ours).headers["access-control-allow-origin"]
            == ours["Origin"]
        )
        assert "access-control-allow-origin" not in guarded.get("/model", headers=theirs).headers


def test_metrics(tiny, png):
    with serving(tiny) as client:
        client.post("/explain", content=png)
        client.post("/classify", content=b"text")
        client.get("/concepts/spoon/mesh")
        for stage in ("upload", "queue", "decode", "forward", "relevance", "encode"):
            assert (
                metric(client, f'cave_stage_seconds_count{{lane="explain",stage="{stage}"}}') == 1
            )
        for name in (
            'cave_requests_total{route="/concepts/{name}/mesh",status="200"}',
            'cave_refusals_total{code="unsupported_format"}',
            'cave_cache_lookups_total{result="hit"}',
            'cave_conservation_error_bucket{le="0.001"}',
        ):
            assert metric(client, name) == 1


def test_logs_are_json_with_ids_and_no_secrets(tmp_path, png):
    variables = {"CAVE_MODEL": str(TINY), "CAVE_API_KEYS": "hunter2", "CAVE_LOG_LEVEL": "DEBUG"}
    with serve_command(tmp_path, **variables) as client:
        client.headers["X-API-Key"] = "hunter2"
        text = base64.b64encode(png).decode()
        given = client.post("/classify", json={"image": text}, headers={"X-Request-ID": "job-7"})
        made = client.get('/concepts/a%0A{"level":%1B', headers={"X-Request-ID": "<script>"})
        assert given.headers["x-request-id"] == "job-7"
        assert re.fullmatch("[0-9a-f]{32}", made.headers["x-request-id"])
        wait_for(lambda: client.logs()[-1].get("status") == 404)
        lines = {line.get("request_id"): line for line in client.logs()}
    assert lines["job-7"]["status"] == 200
    assert lines[made.headers["x-request-id"]]["path"] == '/concepts/a\n{"level":\x1b'
    assert "hunter2" not in str(lines) and text[:40] not in str(lines)


def test_the_docs_page_needs_no_other_host(client):
    page = client.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert links and all(
        link.startswith("/") and client.get(link).status_code == 200 for link in links
    )
    ways = client.get("/openapi.json").json()["paths"]["/explain"]["post"]["requestBody"]["content"]
    assert set(ways) == {"multipart/form-data", "application/json", "application/octet-stream"}


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"CAVE_QUEUE_SECONDS": "soon"}, "CAVE_QUEUE_SECONDS"),
        ({"CAVE_API_KEYS": " , "}, "CAVE_API_KEYS"),
        ({"CAVE_REDIS_URL": "localhost:6379"}, "redis://"),
        ({"CAVE_MODEL": "nonesuch"}, "pascal12"),
        ({"CAVE_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}, "--device cpu"),
    ],
)
def test_a_bad_setting_stops_start_up_with_one_line(variables, words):
    assert_one_line_error(command("cave", "serve", "--port", free_port(), **variables), words)


def test_a_damaged_bundle_or_a_taken_port_stops_start_up(tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "bundle")
    (folder / "weights.safetensors").write_text("oops")
    result = command("cave", "serve", "--port", free_port(), "--model", folder)
    assert_one_line_error(result, "weights.safetensors", "copy the bundle again")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_one_line_error(command("cave", "serve", "--port", taken.getsockname()[1]), "--port")


def test_every_setting_is_documented():
    table = (ROOT / "docs/reference/settings.md").read_text("utf-8")
    assert [name for name in Settings.model_fields if f"`CAVE_{name.upper()}`" not in table] == []


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_answers_follow_the_openapi_document(client, png, mode):
    document = schemathesis.openapi.from_url(f"{client.base_url}/openapi.json")
    statuses = set()

    def check(case):
        # No schema can say which bytes are a photo, so requests that fit it may still be refused.
        statuses.add(case.call_and_validate(checks=CHECKS).status_code)
        if case.method == "POST":
            case.body, case.media_type = png, "application/octet-stream"  # to get past decoding
        elif case.path_parameters:
            case.path_parameters["name"] = "spoon"
        statuses.add(case.call_and_validate(checks=CHECKS).status_code)

    for operation in (result.ok() for result in document.get_all_operations()):
        if mode.is_positive or operation.query:
            examples = given(operation.as_strategy(generation_mode=mode))
            settings(max_examples=50, suppress_health_check=list(HealthCheck))(examples(check))()
    assert {400, 422} <= statuses and (200 in statuses or not mode.is_positive)


def test_head_gives_the_headers_of_get(client):
    for route in ("/healthz", "/concepts/spoon/mesh"):
        head, get = client.head(route), client.get(route)
        assert (head.status_code, head.content) == (200, b"")
        assert int(head.headers["content-length"]) == len(get.content)
