"""The families of backbone that can be served, by the name that a bundle's architecture gives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cave.arrays import Weights
from cave.extractor.convolutional import GRAPH, read_convolutional
from cave.extractor.network import Network
from cave.extractor.runtime import Extractor
from cave.extractor.transformer import read_transformer
from cave.tracer.attention.rules import AttentionRules
from cave.tracer.convolutional.rules import ConvolutionalRules
from cave.tracer.runtime import Rules


class Family(NamedTuple):
    title: str  # for the card
    read: Callable[[Mapping[str, Any], Weights, Mapping[str, bytes]], Network]
    rules: Callable[[Any, Extractor], Rules]  # the relevance rules for a network that `read` gave
    files: tuple[str, ...] = ()  # what `read` needs of the bundle, beside the weights


FAMILIES = {
    "dinov2": Family("DINOv2 transformer", read_transformer, AttentionRules),
    "dinov2_with_registers": Family(
        "DINOv2 transformer with registers", read_transformer, AttentionRules
    ),
    "resnet": Family("ResNet", read_convolutional, ConvolutionalRules, (GRAPH,)),
}


def family_name(architecture: Mapping[str, Any]) -> str:
    """Return the name of the backbone's family. Any plain graph is served as a ResNet is."""
    name = architecture.get("backbone")
    return name if name in FAMILIES else "resnet"


def family_of(architecture: Mapping[str, Any]) -> Family:
    return FAMILIES[family_name(architecture)]
