import numpy as np
import pytest
import torch
from torch import nn

from cave import BundleError
from cave.extractor.network import network_input
from cave.extractor.runtime import Extractor
from cave.tracer.runtime import Tracer
from cave_training.features.backbones.registry import new_network
from tests.support.engines import stored_network
from tests.support.oracle import chain_oracle, oracle
from tests.support.photos import motorbike


def tracer_of(network, height, width):
    stored = stored_network(network, height, width)
    return Tracer(stored.read, Extractor(stored.read), stored.family.rules)


def trace(network, image, payments, direction=1.0):
    tracer = tracer_of(network, *image.shape[1:])
    trail = tracer.forward(image)
    directions = np.full((*payments.shape, len(trail.features)), direction)
    return tracer.trace(trail, directions, payments, payments[None])[0]


def convolution(weight, bias=0.0, **options):
    weight = torch.tensor(weight, dtype=torch.float32)
    layer = nn.Conv2d(weight.shape[1], len(weight), weight.shape[2:], **options)
    layer.weight.data, layer.bias.data = weight, torch.full((len(weight),), bias)
    return layer


@pytest.mark.parametrize("decoder", ["quick", pytest.param("paper", marks=pytest.mark.long)])
def test_the_graph_agrees_with_the_oracle(decoder):
    torch.manual_seed(0)
    network = new_network("timm/resnet50.a1_in1k", decoder).eval()
    for norm in network.decoder.modules():
        if isinstance(norm, nn.BatchNorm2d):  # with negative scales, as a trained one has
            norm.weight.data.normal_(0.5, 1)
            norm.bias.data.normal_(0, 0.05)
            norm.running_mean.normal_(0, 0.05)
            norm.running_var.uniform_(0.05, 0.5)
    image = network_input(motorbike().resize((104, 72)))  # odd at strides 8 and 16
    tracer = tracer_of(network, 72, 104)
    forward = tracer.forward(image)
    with torch.no_grad():
        expected = network(torch.tensor(image)[None])[0].numpy()
    assert np.abs(forward.features - expected).max() < 1e-4 * np.abs(expected).max()

    random = np.random.default_rng(0)
    concepts = random.normal(size=(7, 128))  # more than one chunk
    winners = random.integers(7, size=(9, 13))
    payments = random.random((9, 13)) * (winners == np.arange(7)[:, None, None])
    maps = tracer.trace(forward, concepts[winners], payments.sum(axis=0), payments)

    assert maps.sum(axis=(1, 2)) == pytest.approx(payments.sum(axis=(1, 2)), rel=1e-4)
    network.double()
    for index in (0, 6):
        arguments = map(torch.tensor, (image[None].astype(float), concepts[index], payments[index]))
        slow = oracle(network, *arguments).numpy()
        own = tracer.trace(forward, concepts[winners], payments[index], payments[[index]])
        assert np.abs(own[0] - slow).sum() < 1e-4 * slow.sum()
        assert np.abs(maps[index] - slow).sum() < 1e-2 * slow.sum()


def test_z_plus_by_hand():
    """Activations 1, 2, 4 under weights 3, -1, 1 contribute 3, nothing and 4."""
    network = nn.Sequential(
        convolution([[[[1]], [[0]], [[0]]]]), nn.ReLU(),
        convolution([[[[3, -1, 1]]]], bias=5.0), nn.ReLU(),
        convolution([[[[1]]]]),
    )  # fmt: skip
    image = np.tile(np.float32([1, 2, 4]), (3, 1, 1))
    assert trace(network, image, np.array([[7.0]]))[0] == pytest.approx([3, 0, 4], abs=1e-6)


def test_a_negative_norm_scale_turns_the_weights():
    norm = nn.BatchNorm2d(1)
    norm.weight.data.fill_(-1)
    network = nn.Sequential(
        convolution([[[[1]], [[0]], [[0]]]]), nn.ReLU(),
        convolution([[[[3, -1, 1]]]]), norm, nn.ReLU(),
        convolution([[[[1]]]]),
    )  # fmt: skip
    image = np.tile(np.float32([1, 20, 4]), (3, 1, 1))
    assert trace(network, image, np.array([[7.0]]))[0] == pytest.approx([0, 7, 0], abs=1e-6)


def test_a_unit_that_fires_by_its_bias_alone_loses_nothing():
    network = nn.Sequential(
        convolution([[[[1]], [[0]], [[0]]]]), nn.ReLU(),
        convolution([[[[-1, -1, -1]]]], bias=1.0), nn.ReLU(),
        convolution([[[[1]]]]),
    )  # fmt: skip
    found = trace(network, np.zeros((3, 1, 3), np.float32), np.array([[6.0]]), direction=-1.0)
    assert found[0] == pytest.approx([2, 2, 2], rel=1e-5)


def test_strides_print_no_grid():
    """Even relevance on an even picture must stay even, whatever the weights."""
    torch.manual_seed(1)
    network = nn.Sequential(
        nn.Conv2d(3, 16, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 16, 1, 2), nn.ReLU(), nn.Conv2d(16, 4, 1),
    )  # fmt: skip
    middle = trace(network, np.ones((3, 96, 96), np.float32), np.ones((12, 12)))[32:64, 32:64]
    assert middle == pytest.approx(np.full((32, 32), 1 / 64), rel=1e-4)


def test_grouped_and_dilated_convolutions_agree_with_the_oracle():
    torch.manual_seed(2)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=2, dilation=2), nn.ReLU(),
        nn.Conv2d(8, 8, 3, 2, 1, groups=4), nn.ReLU(), nn.MaxPool2d(2),
        nn.Upsample(scale_factor=2), nn.ZeroPad2d((1, 0, 2, 1)),
        nn.Conv2d(8, 8, 3, padding=3, dilation=3, groups=2), nn.ReLU(),
        nn.Conv2d(8, 8, (1, 3), padding=(0, 1)), nn.ReLU(), nn.Conv2d(8, 4, 1),
    )  # fmt: skip
    random = np.random.default_rng(0)
    image, payments = random.normal(size=(3, 18, 21)), random.random((11, 11))
    found = trace(network, image.astype(np.float32), payments)
    slow = chain_oracle(network.double(), torch.tensor(image)[None], torch.tensor(payments)).numpy()
    assert np.abs(found - slow).sum() < 1e-4 * slow.sum()
    assert found.min() >= 0 and found.sum() == pytest.approx(payments.sum(), rel=1e-5)


def test_an_operator_without_a_rule_is_refused():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Sigmoid(), nn.Conv2d(4, 4, 1))
    with pytest.raises(BundleError, match="Sigmoid"):
        tracer_of(network, 16, 16).forward(np.zeros((3, 16, 16), np.float32))
