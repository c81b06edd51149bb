import os
import shutil
import subprocess
import sys

import pytest

from tests.support.photos import ROOT, TINY, blobs
from tests.support.servers import BIN, command

# Ray listens on every interface and takes fixed ports, so it gets a network of its own.
ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def isolated(tmp_path, *words):
    tools = all(map(shutil.which, ("unshare", "ip", "redis-server")))
    if not tools or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("it needs redis-server, ip, and permission to make a network namespace")
    # Without this file Ray asks each cloud's metadata address where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # one machine: use loopback
    }
    return subprocess.run(
        [*ISOLATED, *words],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=400,
    )


@pytest.mark.long
def test_two_replicas_share_redis_and_survive_the_loss_of_one(tmp_path):
    result = isolated(tmp_path, sys.executable, "-m", "tests.support.ray_scenario", tmp_path)
    assert "all held" in result.stdout, result.stderr[-4000:]


@pytest.mark.long
def test_two_workers_give_the_answers_of_one_process(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for seed in range(9):
        blobs(seed).save(photos / f"{seed}.png")
    (photos / "4.png").write_text("junk")
    words = "classify", photos, "--model", TINY, "--json"
    result = isolated(tmp_path, BIN / "cave", *words, "--ray", "2")
    assert result.stdout == command("cave", *words, CAVE_THREADS="1").stdout, result.stderr[-4000:]
    assert result.returncode == 1 and len(result.stdout.splitlines()) == 9
