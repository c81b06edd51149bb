"""Two replicas on Ray Serve, and the loss of one. test_ray.py runs this with only loopback."""

import os
import signal
import sys
from pathlib import Path

import ray
from ray import serve

import cave
from cave_service.ray_app import Scale, build
from tests.support.photos import TINY, blobs, encode
from tests.support.servers import RedisServer, assert_problem, client_for, wait_for


def replicas():
    details = serve.context._get_global_client().get_serve_details()
    found = details["applications"]["default"]["deployments"]["cave"]["replicas"]
    return {replica["pid"] for replica in found if replica["state"] == "RUNNING"}


def main(folder):
    redis = RedisServer(folder)
    os.environ |= {"CAVE_MODEL": str(TINY), "CAVE_REDIS_URL": redis.url, "CAVE_API_KEYS": "key"}
    try:
        ray.init(
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=100_000_000,
            _node_ip_address="127.0.0.1",
        )
        serve.run(build(Scale(replicas=2, cpus=0.5)))
        check(client_for(8000), redis)
    finally:
        serve.shutdown()
        ray.shutdown()
        redis.stop()
    print("all held")


def check(client, redis):
    png = encode(blobs(0))
    expected = cave.load(TINY, threads=1).explain(png).to_dict()
    assert_problem(client.post("/explain", content=png), 401)
    client.headers["X-API-Key"] = "key"
    assert_problem(client.post("/explain", content=b"text"), 415)
    assert all(client.post("/explain", files={"file": png}).json() == expected for _ in range(20))

    marks = [
        client.get("/concepts/spoon/mesh?azimuth=5&size=64").headers["x-cache"] for _ in range(30)
    ]
    assert marks == ["miss"] + ["hit"] * 29 and redis.client.keys("*:png:5.0:*")
    lines = {line for _ in range(40) for line in client.get("/metrics").text.splitlines()}
    served = [line for line in lines if line.startswith('cave_cache_lookups_total{result="hit"}')]
    assert served and not any(line.endswith(" 29.0") for line in served), "one served them all"

    before = replicas()
    assert len(before) == 2
    os.kill(min(before), signal.SIGKILL)
    replies = [client.post("/explain", content=png) for _ in range(30)]
    answered = [reply.json() for reply in replies if reply.status_code == 200]
    assert len(answered) >= 29 and all(answer == expected for answer in answered), replies
    wait_for(lambda: len(now := replicas()) == 2 and now != before, 90)
    assert client.get("/concepts/spoon/mesh?azimuth=5&size=64").headers["x-cache"] == "hit"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
