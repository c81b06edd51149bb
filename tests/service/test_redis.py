"""Every fault is done to a real redis-server."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import cave
from cave.bundle.reading import Bundle
from cave.bundle.writing import rewrite
from cave.pictures import render
from cave_service.cache import renders
from cave_service.cache.memory import MemoryStore
from cave_service.settings import read_settings
from tests.support.bundles import copy_tiny
from tests.support.photos import TINY
from tests.support.servers import delayed, free_port, metric, serving, wait_for

DEFAULT, TURNED = "/concepts/spoon/mesh", "/concepts/spoon/mesh?azimuth=10&size=64"
RENDERED = 'cave_stage_seconds_count{lane="mesh",stage="render"}'


@pytest.fixture
def cached(tiny, redis_server):
    with serving(tiny, redis_url=redis_server.url, render_seconds=500) as client:
        yield client


def state(client):
    return client.get("/readyz").json()["cache"]


def default_key(server):
    (key,) = server.client.keys("*:2:all:png:320.0:*")
    return key


def test_renders_are_loaded_at_start_and_served_from_redis(cached, redis_server, tiny):
    assert state(cached) == "redis" and len(redis_server.client.keys("*:png:*")) == 3 * 5
    key = default_key(redis_server)
    assert redis_server.client.ttl(key) == -1
    cached.app.state.service.loaded.renders._precomputed.clear()  # only Redis has them now
    reply = cached.get(DEFAULT)
    assert reply.headers["x-cache"] == "hit" and reply.content == tiny.bundle.atlas.renders[2, None]


def test_replicas_share_a_view_and_it_expires(cached, redis_server, tiny):
    first = cached.get(TURNED)
    with serving(tiny, redis_url=redis_server.url) as replica:
        second = replica.get(TURNED)
    assert (first.headers["x-cache"], second.headers["x-cache"]) == ("miss", "hit")
    assert (first.content, first.headers["etag"]) == (second.content, second.headers["etag"])
    (key,) = redis_server.client.keys("*:png:10.0:*")
    assert 400 < redis_server.client.ttl(key) <= 500


def test_a_cold_view_is_rendered_once_across_replicas(cached, redis_server, tiny):
    with serving(tiny, redis_url=redis_server.url) as replica, ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda c: c.get(f"{DEFAULT}?size=700"), [cached, replica] * 8))
        assert metric(cached, RENDERED) + metric(replica, RENDERED) == 1
    assert len({reply.content for reply in replies}) == 1 and replies[0].status_code == 200


def test_a_new_model_or_renderer_never_gets_old_renders(
    cached, redis_server, tiny, tmp_path, monkeypatch
):
    tag = cached.get(TURNED).headers["etag"]
    folder, name = copy_tiny(tmp_path / "new"), "atlas/002/concepts.json"
    rewrite(
        Bundle(folder), folder, {name: tiny.bundle.read(name).replace(b"part 1", b"bowl")}, True
    )
    with serving(cave.load(folder), redis_url=redis_server.url) as other:
        assert other.get(TURNED, headers={"If-None-Match": tag}).headers["x-cache"] == "miss"
    for module in (render, renders):
        monkeypatch.setattr(module, "RENDERER_VERSION", 99)
    with serving(model := cave.load(TINY), redis_url=redis_server.url) as other:
        assert other.get(TURNED).headers["x-cache"] == "miss"
        assert other.get(f"{DEFAULT}?concept=0").content != model.bundle.read("atlas/002/00.png")


@pytest.mark.parametrize("fault", ["down", "hung"])
def test_a_dead_redis_costs_little_and_caching_resumes(cached, redis_server, client, png, fault):
    expected = {route: client.get(route).content for route in (TURNED, DEFAULT, "/concepts")}
    if fault == "down":
        redis_server.stop()
    else:
        redis_server.process.send_signal(signal.SIGSTOP)
    for route, content in expected.items():
        reply = cached.get(route)
        assert reply.content == content and reply.elapsed.total_seconds() < 0.5
    assert cached.post("/explain", content=png).status_code == 200 and state(cached) == "degraded"
    assert cached.get(TURNED).headers["x-cache"] == "hit"

    if fault == "down":
        redis_server.start()
    else:
        redis_server.process.send_signal(signal.SIGCONT)
    wait_for(lambda: state(cached) == "redis" and len(redis_server.client.keys("*:png:320*")) == 15)
    cached.get(f"{DEFAULT}?azimuth=77&size=64")
    assert redis_server.client.keys("*:png:77.0:*")


def test_the_service_starts_without_redis(tiny, redis_server):
    redis_server.stop()
    with serving(tiny, redis_url=redis_server.url) as client:
        assert state(client) == "degraded" and client.get(DEFAULT).headers["x-cache"] == "hit"
        redis_server.start()
        wait_for(lambda: state(client) == "redis" and redis_server.client.dbsize() > 15)


def test_a_flushed_redis_is_filled_again(cached, redis_server, tiny):
    redis_server.client.flushall()
    assert cached.get(DEFAULT).content == tiny.bundle.atlas.renders[2, None]
    wait_for(lambda: len(redis_server.client.keys("*:png:*")) == 15)


@pytest.mark.parametrize("kind", ["cut short", "empty", "another's", "a list"])
def test_a_corrupt_value_is_replaced(cached, redis_server, tiny, kind):
    store, key = redis_server.client, default_key(redis_server)
    good, other = store.get(key), store.get(key.replace(b":2:all", b":1:all"))
    store.delete(key)
    if kind == "a list":
        store.rpush(key, "x")
    else:
        store.set(key, {"cut short": good[:-9], "empty": b"", "another's": other}[kind])
    assert cached.get(DEFAULT).content == tiny.bundle.atlas.renders[2, None]
    assert store.get(key) == good and state(cached) == "redis"


def test_a_corrupt_claim_holds_nobody_up(cached, redis_server):
    key = default_key(redis_server).replace(b"320.0:30.0:512", b"10.0:30.0:64")
    redis_server.client.set(key + b":claim", "for ever")
    assert cached.get(TURNED).elapsed.total_seconds() < 0.5 and redis_server.client.exists(key)


@pytest.mark.parametrize("fault", ["maxmemory", "min-replicas-to-write"])
def test_a_redis_that_takes_no_writes_stays_degraded(cached, redis_server, client, caplog, fault):
    caplog.set_level("INFO", "cave")
    redis_server.client.config_set(fault, 1)
    assert cached.get(TURNED).content == client.get(TURNED).content
    wait_for(lambda: metric(cached, "cave_redis_failures_total") >= 3)
    assert state(cached) == "degraded" and "Redis is back" not in caplog.text
    redis_server.client.config_set(fault, 0)
    wait_for(lambda: state(cached) == "redis")


def test_a_distant_redis_is_used(tiny, redis_server):
    with (
        delayed(redis_server.port, 0.07) as port,
        serving(tiny, redis_url=f"redis://127.0.0.1:{port}/0") as client,
    ):
        with ThreadPoolExecutor(3) as pool:  # each needs a new connection
            list(pool.map(client.get, [f"{DEFAULT}?size=64&azimuth={n}" for n in range(3)]))
        assert state(client) == "redis" and len(redis_server.client.keys("*:png:*:64")) == 3


def test_an_option_that_redis_does_not_know_stops_start_up(monkeypatch):
    monkeypatch.setenv("CAVE_REDIS_URL", "redis://:secret@127.0.0.1:1/0?ssl=true")
    with pytest.raises(cave.OptionError, match=r"CAVE_REDIS_URL.*rediss://"):
        read_settings()


def test_the_memory_store_forgets_the_oldest_and_the_expired():
    store = MemoryStore(capacity=8, seconds=0.5)
    for key in "aab":
        store.put(key, b"1234")
    store.get("a")
    store.put("c", b"5678")
    assert [store.get(key) for key in "abc"] == [b"1234", None, b"5678"]
    time.sleep(0.55)
    assert store.get("a") is None


def test_a_cluster_is_named_as_the_cause(tiny, redis_server, caplog):
    redis_server.stop()
    redis_server.start("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    redis_server.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    with serving(tiny, redis_url=redis_server.url) as client:
        wait_for(lambda: "not Redis Cluster" in caplog.text)
        assert client.get(DEFAULT).is_success
