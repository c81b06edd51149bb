"""Downloading a backbone, from a stand-in for the hub."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

ASK = f"""
import time
time.sleep = lambda _: None  # The hub's client waits between its tries.
from cave.bundle.backbone import download
print(download("a/b", "w", "{40 * "1"}"))
"""


@pytest.fixture
def hub(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            self.send_response(server.status)
            self.send_header("X-Error-Code", server.code)
            if server.status == 200:
                for name, value in (
                    ("X-Repo-Commit", 40 * "1"),
                    ("ETag", "e"),
                    ("Content-Length", 0),
                ):
                    self.send_header(name, value)
            self.end_headers()

        do_GET = do_HEAD

    def ask(status, code="", **settings):
        server.status, server.code, server.asked = status, code, []
        own = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        variables = {
            k: v for k, v in os.environ.items() if "PROXY" not in k.upper() and k[:3] != "HF_"
        }
        done = subprocess.run(
            [sys.executable, "-c", ASK],
            env=variables | own | settings,
            capture_output=True,
            text=True,
        )
        return (done.stdout + done.stderr).splitlines()[-1], server.asked

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield ask
        server.shutdown()


def test_a_cached_backbone_asks_the_hub_nothing(hub, tmp_path):
    (folder := tmp_path / "hub/models--a--b/snapshots" / (40 * "1")).mkdir(parents=True)
    (folder / "w").touch()
    assert hub(500) == (str(folder / "w"), [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (429, "", "so wait"),
        (401, "GatedRepo", "terms"),
        (404, "RepoNotFound", "check the name, and"),
    ],
)
def test_a_refusal_has_its_own_remedy(hub, status, code, words):
    assert words in hub(status, code)[0]


def test_offline_mode_is_named_as_the_cause(hub):
    assert "unset HF_HUB_OFFLINE" in hub(200, HF_HUB_OFFLINE="1")[0]


def test_a_cache_that_cannot_be_written_is_named_as_the_cause(hub, tmp_path):
    (tmp_path / "hub").touch()  # Unlike a mode, a file in the folder's place also stops root.
    assert f"the cache {tmp_path}/hub cannot be written" in hub(200)[0]
