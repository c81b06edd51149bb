import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cave
from cave.extractor.batching import Batcher
from cave.extractor.network import network_input
from cave.extractor.runtime import Extractor
from cave.graph.threads import one_blas_thread
from cave.tracer.attention.rules import AttentionRules
from tests.support.engines import stored_network, tiny_dinov2
from tests.support.photos import TINY, blobs, encode
from tests.support.servers import assert_problem, serving, wait_for


class Held:
    """Notes each batch, and holds the first until it is let go."""

    def __init__(self, run):
        self.run, self.sizes, self.go = run, [], threading.Event()

    def __call__(self, items, **options):
        self.sizes.append(len(items))
        assert self.go.wait(30)
        return self.run(items, **options)


def pile_up(batcher, held, items, pool):
    futures = [pool.submit(batcher, items[0])]
    wait_for(lambda: held.sizes)
    futures += [pool.submit(batcher, item) for item in items[1:]]
    wait_for(lambda: len(batcher._waiting) == len(items) - 1)
    held.go.set()
    return futures


def test_calls_that_arrive_meanwhile_share_the_next_batches():
    held = Held(lambda items: [item * 2 for item in items])
    with ThreadPoolExecutor(8) as pool:
        futures = pile_up(Batcher(held, 4), held, range(7), pool)
    assert [future.result() for future in futures] == [0, 2, 4, 6, 8, 10, 12]
    assert held.sizes == [1, 4, 2]


def test_an_item_that_breaks_its_batch_fails_alone():
    held = Held(lambda items: [12 // item for item in items])
    with ThreadPoolExecutor(8) as pool:
        futures = pile_up(Batcher(held, 4), held, [1, 2, 0, 3], pool)
    assert isinstance(futures.pop(2).exception(), ZeroDivisionError)
    assert [future.result() for future in futures] == [12, 6, 4]


def test_batched_requests_get_the_answers_of_lone_ones(tiny, monkeypatch):
    model = cave.load(TINY, batch=4)
    held = Held(model.engine.extractor.extract)
    monkeypatch.setattr(model.engine.extractor, "extract", held)
    photos = [encode(blobs(seed)) for seed in range(4)]
    with serving(model) as client, ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(client.post, "/classify?pose=true", content=photos[0])]
        wait_for(lambda: held.sizes)
        replies += [pool.submit(client.post, "/classify?pose=true", content=p) for p in photos[1:]]
        wait_for(lambda: len(model.engine.extractor._batcher._waiting) == 3)
        assert_problem(client.post("/classify", content=photos[0][:300]), 400, "truncated")
        held.go.set()
        for photo, reply in zip(photos, replies, strict=True):
            alone, answer = tiny.classify(photo, pose=True).to_dict(), reply.result().json()
            assert answer["logits"] == pytest.approx(alone["logits"], abs=1e-4)
            assert answer["pose"] == alone["pose"]
    assert held.sizes == [1, 3]


@pytest.mark.parametrize("evidence", [False, True])  # its decoder reads the class token too
def test_batched_explanations_get_the_maps_of_lone_ones(tiny_backbone, evidence):
    network = tiny_dinov2(tiny_backbone)
    if evidence:
        random = np.random.default_rng(0)
        shapes = (16, 32 * (len(network.backbone.taps) + 1)), (8, 16)
        network.set_decoder(
            [(random.normal(size=s).astype("f"), np.ones(s[0], "f")) for s in shapes]
        )
    read = stored_network(network, 42, 56).read
    lone, rules = (AttentionRules(read(), Extractor(read, batch=batch)) for batch in (1, 4))
    images = [network_input(blobs(seed, (56, 42))) for seed in range(5)]

    def maps(rules, trail):
        whole = np.abs(trail.features[0])
        return rules.trace(trail, trail.features.transpose(1, 2, 0), whole, whole[None])

    with ThreadPoolExecutor(8) as pool:
        rules._forwards._run = forward = Held(rules._forward)
        trails = [each.result() for each in pile_up(rules._forwards, forward, images, pool)]
        passes, run = [], rules._routing.run
        rules._routing = SimpleNamespace(run=lambda *given: passes.append(1) or run(*given))
        rules._backwards._run = backward = Held(rules._backward)
        order = [4, 3, 0, 1]  # the last three wait together, and come from two forward passes
        futures = [pool.submit(maps, rules, trails[order[0]])]
        wait_for(lambda: backward.sizes)
        futures += [pool.submit(maps, rules, trails[n]) for n in order[1:]]
        wait_for(lambda: len(rules._backwards._waiting) == 3)
        backward.go.set()
    assert (forward.sizes, backward.sizes, len(passes)) == ([1, 4], [1, 3], 3)
    for n, future in zip(order, futures, strict=True):
        wanted = maps(lone, lone.forward(images[n]))
        assert np.abs(future.result() - wanted).sum() < 1e-4 * wanted.sum()


def test_blas_has_one_thread_only_while_a_call_is_at_work():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    with threadpool_limits(2, "blas"):
        with one_blas_thread:
            with one_blas_thread:
                assert counts() == {1}
            assert counts() == {1}
        assert counts() == {2}
