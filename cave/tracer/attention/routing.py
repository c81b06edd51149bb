"""The graph that finds where each of a transformer's last tokens got its evidence.

One backward pass, with attention, each norm's deviation and GELU's factor held fixed, gives each
block a table: the share of token i's relevance that goes to token j. The routes are their product.
"""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from cave.extractor.network import Precision
from cave.extractor.transformer import BARRIER, HIDDEN, TransformerNetwork, kept
from cave.graph.builder import MICROSOFT, Builder, Graph, Operand, Shape

GRADIENT = "cave/gradient"  # n × patches, C: of the score, at the decoder's output
PLACES = "cave/places"  # n: which canvases of the forward pass are traced
ROUTES = "cave/routes"  # n, patches, patches: each row adds up to 1
_INDICES = "cave/indices"  # the places, as integers
SAME = "cave/same"  # tokens, tokens: the identity
IS_PATCH = "cave/patches"  # 1 for the tokens in which a route may end
FIRSTS = "cave/class-token"  # what is added to the flows of the tokens that show no pixel
_CONTEXT = "cave/context"  # n, tokens, 1: the share of each that starts at the class token
TRACE = 1e-20  # added to a share, so that relevance has a way on where every product is negative


class Routing:
    """The builder of two graphs: the decoder's, and the blocks', which suits any canvas.

    Activations and gradients have a row for each token of each canvas, and shares an axis more.
    """

    def __init__(self, network: TransformerNetwork, precision: Precision, batched: bool) -> None:
        """Prepare the graphs. Only `batched` ones take `PLACES`, as picking copies activations."""
        self._network, self._precision, self._batched = network, precision, batched
        self._count, self._width = network.offsets.shape
        self._first = network.first_patch
        self._add = Builder()
        self._tokens: Operand = np.array([self._count])  # in the blocks' graph, any canvas's
        self._inputs: dict[str, Shape] = {}  # of the graph that is being written
        self._picked: dict[str, str] = {}

    def stages(self) -> list[Graph]:
        decoder = self._through_decoder()
        self._add, self._inputs, self._picked = Builder(), {}, {}
        return [decoder, self.through_blocks()]

    def through_blocks(self, packed: bool = False) -> Graph:
        """Build the blocks' graph. A `packed` one takes BARRIER, and routes every token."""
        add, last = self._add, len(self._network.blocks)
        if packed:
            self._inputs[BARRIER], self._count, self._first = ("n", 1, "tokens", "tokens"), 1, 0
        self._tokens = add("Shape", add.given(SAME, np.eye(self._count)), end=1)
        gradient, routes = self._entering(last)
        if self._network.architecture.context:
            self._inputs[_CONTEXT] = "n", "tokens", 1
            first = add.given("cave/first-token", np.arange(self._count) == 0)
            routes = add("Add", routes, add("Mul", _CONTEXT, first))
        for depth in reversed(range(last)):
            gradient = self._through_perceptron(depth, gradient)
            table, gradient = self._through_attention(depth, gradient)
            routes = add("MatMul", routes, add("Div", table, add.total(table, 2)))
            if depth:
                more, starting = self._entering(depth)
                gradient, routes = add("Add", gradient, more), add("Add", routes, starting)
        add("Slice", routes, *np.array([[self._first] * 2, [2**31] * 2, [1, 2]]), output=ROUTES)
        return add.finish(self._inputs, [ROUTES])

    def _entering(self, depth: int) -> tuple[str, str]:
        """Return the gradient and routes that start at `depth`, or 0 if the decoder skips it."""
        gradient = self._add.given(kept(depth, "gradient"), np.zeros((1, 1)))
        share = self._add.given(kept(depth, "share"), np.zeros((1, 1, 1)))
        return gradient, self._add("Mul", SAME, share)

    def _through_decoder(self) -> Graph:
        """Build the graph of the gradient and starting shares at each depth the decoder reads."""
        add, layers, gradient = self._add, self._network.decoder, GRADIENT
        patches = np.array([self._count - self._first])
        for number in reversed(range(len(layers) - 1)):
            hidden = self._pick(f"{HIDDEN}/{number}", patches, len(layers[number].bias))
            gradient = add("Mul", layers[number + 1].back(add, gradient), add("Sign", hidden))
        # The class token and the registers have no cell, and so no gradient of their own.
        gradient = add.reshape(layers[0].back(add, gradient), -1, *patches, len(layers[0].weight))
        gradient = add("Pad", gradient, np.array([0, self._first, 0, 0, 0, 0]))
        gradients, shares = {}, {}
        for number, depth in enumerate(self._network.architecture.taps):
            own = add.cut(gradient, 2, number * self._width, (number + 1) * self._width)
            x = add.reshape(self._read(depth, "input"), -1, self._count, self._width)
            gradients[depth] = self._through_norm(own, x)
            shares[depth] = self._support(x, gradients[depth])
        starts = {kept(at, "share"): share for at, share in shares.items()}
        if self._network.architecture.context:
            token = add.cut(x, 1, 0, 1)
            own = add.cut(gradient, 2, len(shares) * self._width, (len(shares) + 1) * self._width)
            own = self._through_norm(own, token)
            starts[_CONTEXT] = add.total(add("Relu", add("Mul", token, own)), 2)
            gathered = add("Pad", add.total(own, 1), np.array([0, 0, 0, 0, self._count - 1, 0]))
            gradients[depth] = add("Add", gradients[depth], gathered)
        total = add("Sum", *starts.values())
        rows = np.array([-1, self._width])
        outputs = [
            add("Reshape", g, rows, output=kept(n, "gradient")) for n, g in gradients.items()
        ]
        outputs += [add("Div", share, total, output=name) for name, share in starts.items()]
        return add.finish({**self._inputs, GRADIENT: ("rows", len(layers[-1].bias))}, outputs)

    def _through_perceptron(self, depth: int, gradient: str) -> str:
        """Carry the gradient back through a perceptron, which moves nothing between tokens."""
        add, block = self._add, self._network.blocks[depth]
        wide = self._read(depth, "wide", len(block.widen.bias))
        scaled = add("Mul", add("Add", wide, block.widen.bias), math.sqrt(0.5))
        factor = add("Add", add("Erf", scaled), 1.0)  # twice GELU's factor
        inner = add(
            "Mul",
            block.narrow.scaled(np.array(0.5, np.float32)).back(add, gradient, self._precision),
            factor,
        )
        inner = block.widen.back(add, inner, self._precision)
        return add("Add", gradient, self._through_norm(inner, self._read(depth, "middle")))

    def _through_attention(self, depth: int, gradient: str) -> tuple[str, str]:
        """Return the flows from each token to each, and the gradient at the block's input."""
        add, block, x = self._add, self._network.blocks[depth], self._read(depth, "input")
        size = self._width // self._network.architecture.heads
        queries = self._by_head(self._read(depth, "query"))
        keys = self._by_head(self._read(depth, "key"))
        logits = self._product(queries, keys, transB=1, alpha=size**-0.5)  # n, heads, i, j
        if BARRIER in self._inputs:
            logits = add("Add", logits, BARRIER)
        attention = add("Softmax", logits)
        attended = self._by_head(block.mix.back(add, gradient, self._precision))
        values = self._read(depth, "value")  # without the bias, which is evidence from no token
        products = self._product(attended, self._by_head(values), transB=1)
        flows = add("Relu", add.total(add("Mul", attention, products), 1, keep=False))
        flows = add("Add", flows, add("Mul", SAME, self._support(x, gradient)))
        if depth == 0:  # a token that shows no pixel must pass on all that it has
            is_patch = np.arange(self._count) >= self._first
            flows = add("Add", flows, add.given(FIRSTS, TRACE * ~is_patch[:, None]))
            return add("Mul", flows, add.given(IS_PATCH, is_patch[None])), ""
        inner = add("Transpose", self._product(attention, attended, transA=1), perm=(0, 2, 1, 3))
        inner = block.value.back(add, add.reshape(inner, -1, self._width), self._precision)
        return flows, add("Add", gradient, self._through_norm(inner, x))

    def _through_norm(self, gradient: str, x: str) -> str:
        """Divide by the norm's deviation. Its gain and centring are in the next layer's weights."""
        add, channels = self._add, np.array([-1])
        squares = add("ReduceSumSquare", add("Sub", x, add("ReduceMean", x, channels)), channels)
        variance = add("Mul", squares, 1 / self._width)
        deviation = add("Sqrt", add("Add", variance, self._network.architecture.epsilon))
        return add("Div", gradient, deviation)

    def _support(self, x: str, gradient: str) -> str:
        """Return the sum (n, tokens, 1) of each token's positive products with its gradient."""
        add = self._add
        sums = add.total(add("Relu", add("Mul", x, gradient)), -1)
        return add("Add", self._by_canvas(sums, self._tokens, 1), TRACE)

    def _read(self, depth: int, what: str, width: int = 0) -> str:
        return self._pick(kept(depth, what), self._tokens, width or self._width)

    def _pick(self, name: str, each: Operand, width: int) -> str:
        """Pick the traced canvases' rows from an activation with `each` rows for every canvas."""
        add, self._inputs[name] = self._add, (f"{name}/rows", width)
        if self._batched and name not in self._picked:
            if PLACES not in self._inputs:
                self._inputs[PLACES] = ("n",)
                add("Cast", PLACES, to=TensorProto.INT64, output=_INDICES)
            picked = add("Gather", self._by_canvas(name, each, width), _INDICES)
            self._picked[name] = add.reshape(picked, -1, width)
        return self._picked.get(name, name)

    def _by_canvas(self, x: str, each: Operand, *rest: int) -> str:
        shape = self._add("Concat", np.array([-1]), each, np.array(rest), axis=0)
        return self._add("Reshape", x, shape)

    def _by_head(self, x: str) -> str:
        """Split `x` by attention head, into (n, heads, tokens, size)."""
        heads = self._network.architecture.heads
        split = self._by_canvas(x, self._tokens, heads, self._width // heads)
        return self._add("Transpose", split, perm=(0, 2, 1, 3))

    def _product(self, left: str, right: str, **how: Any) -> str:
        return self._add("FusedMatMul", left, right, domain=MICROSOFT, **how)
