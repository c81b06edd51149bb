"""Relevance through DINOv2 the slow way, written from the rules in docs/research/method.md.

It shares no code with `cave`. It reads the weights as they are stored, with nothing folded, works
in float64, takes every gradient from autograd, and goes through tokens and pixels in loops.
"""

import statistics

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F


def patch_relevance(stored, image, directions, whole, *parts):
    """(rows, columns) for each of the payments `parts` (h, w), on the routes of `whole`."""
    w = {name: torch.tensor(value).double() for name, value in stored.weights().items()}
    heads, taps = stored.architecture["heads"], stored.architecture["taps"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].flatten(1).T + w[f"{name}.bias"]

    def norm(x, name):
        deviation = (x.var(dim=1, keepdim=True, correction=0) + 1e-6).sqrt().detach()
        centred = x - x.mean(dim=1, keepdim=True)
        return centred / deviation * w[f"{name}.weight"] + w[f"{name}.bias"]

    at = "backbone.embeddings."
    kernel, bias = (w[f"{at}patch_embeddings.projection.{n}"] for n in ("weight", "bias"))
    embedded = F.conv2d(torch.tensor(image)[None].double(), kernel, bias, kernel.shape[2:])[0]
    grid = embedded.shape[1:]
    x = torch.cat([w[f"{at}cls_token"][0], embedded.flatten(1).T]) + w["positions"]
    x = torch.cat([x[:1], *w.get(f"{at}register_tokens", ()), x[1:]]).requires_grad_()
    first = len(x) - grid.numel()  # of the patches
    blocks, tapped = [], {}
    for depth in range(max(taps)):
        at = f"backbone.encoder.layer.{depth}"
        q, k, v = (
            linear(norm(x, f"{at}.norm1"), f"{at}.attention.attention.{n}").chunk(heads, dim=1)
            for n in ("query", "key", "value")
        )
        weights = [
            (a @ b.T / a.shape[1] ** 0.5).softmax(1).detach() for a, b in zip(q, k, strict=True)
        ]
        outputs = [a @ values for a, values in zip(weights, v, strict=True)]
        mixed = linear(torch.cat(outputs, dim=1), f"{at}.attention.output.dense")
        middle = x + mixed * w[f"{at}.layer_scale1.lambda1"]
        biases = linear(w[f"{at}.norm1.bias"], f"{at}.attention.attention.value").chunk(heads)
        blocks.append(
            (x, middle, weights, [a - b for a, b in zip(v, biases, strict=True)], outputs)
        )
        wide = linear(norm(middle, f"{at}.norm2"), f"{at}.mlp.fc1")
        active = wide * torch.special.ndtr(wide).detach()
        x = middle + linear(active, f"{at}.mlp.fc2") * w[f"{at}.layer_scale2.lambda1"]
        if depth + 1 in taps:
            tapped[depth + 1] = x.clone()  # so that its gradient is the decoder's alone

    y = torch.cat([norm(tap, "backbone.layernorm") for tap in tapped.values()], dim=1)[first:]
    layers = [name[:-5] for name in sorted(w) if name.startswith("decoder") and "bias" in name]
    for name in layers:
        y = linear(y if name == layers[0] else y.relu(), name)

    def raised(tokens):
        return F.interpolate(tokens.T.reshape(1, -1, *grid), scale_factor=2, mode="bilinear")[0]

    features = raised(y)
    cosines = (features * torch.tensor(directions).permute(2, 0, 1)).sum(0)
    score = (cosines / features.norm(dim=0).detach())[torch.tensor(whole > 0)].sum()

    wanted = [*tapped.values(), *(t for block in blocks for t in (block[1], *block[4]))]
    gradient = dict(zip(wanted, torch.autograd.grad(score, wanted), strict=True)).get

    def support(values, slope):
        return (values * slope).clamp(min=0).sum(dim=1).detach() + 1e-20

    count, starts = len(x), {depth: support(tap, gradient(tap)) for depth, tap in tapped.items()}
    routes = torch.zeros(count, count).double()
    for depth in reversed(range(max(taps))):
        if depth + 1 in starts:
            routes += torch.diag(starts[depth + 1] / sum(starts.values()))
        x, middle, weights, values, outputs = blocks[depth]
        slopes, staying = [gradient(o) for o in outputs], support(x, gradient(middle))
        table = torch.zeros(count, count).double()
        for i in range(count):
            flows = sum(weights[h][i] * (values[h].detach() @ slopes[h][i]) for h in range(heads))
            table[i] = flows.clamp(min=0)
            table[i, i] += staying[i]
            if depth == 0:
                table[i] += 1e-20 * (i < first)
                table[i, :first] = 0
            table[i] /= table[i].sum()
        routes = routes @ table

    routes = routes[first:, first:].numpy()
    usual = [statistics.median(column) for column in routes.T]
    most = 2 * statistics.median(usual)
    for i, j in np.ndindex(routes.shape):
        if i != j and usual[j] > most:
            routes[i, j] *= most / usual[j]
    routes += 1e-20 * np.eye(len(routes))
    blends = raised(torch.eye(count - first).double()).numpy()  # token, h, w
    return [
        sum(p * row / row.sum() for p, row in zip(paid, routes, strict=True)).reshape(grid)
        for paid in ((blends * part).sum(axis=(1, 2)) for part in parts)
    ]


def pixel_relevance(picture, whole, part):
    """(H, W) from the patches' relevance `part`, for an RGB `picture` of bytes."""
    palette = Image.fromarray(picture[1::4, 1::4]).quantize(12).getpalette()
    gaps = ((picture - np.reshape(palette, (-1, 1, 1, 3))) / 255) ** 2
    closeness = -gaps.sum(axis=3) / (2 * 0.2**2)
    members = np.exp(np.maximum(closeness - closeness.max(axis=0), -12))
    members /= members.sum(axis=0)
    rows, columns = whole.shape
    side = picture.shape[0] // rows
    amounts = members.reshape(-1, rows, side, columns, side).mean(axis=(2, 4))

    def bell(row, column, steps, deviation):
        """Around a patch, with `steps` points to a patch, and reflected at the canvas's sides."""
        lines = []
        for index, size in (row, rows), (column, columns):
            places = (np.arange(size * steps) + 0.5) / steps
            centres = index + 0.5, -index - 0.5, 2 * size - index - 0.5
            gaps = [np.abs(places - centre) / deviation for centre in centres]
            lines.append(sum(np.exp(-(gap**2) / 2) * (gap < 4) for gap in gaps))
        return np.outer(*lines)

    result = np.zeros(picture.shape[:2])
    for row, column in np.ndindex(rows, columns):
        around = amounts * bell(row, column, 1, 1.5)
        usual = (around * whole).sum(axis=(1, 2)) / around.sum(axis=(1, 2))
        overall = np.average(whole, weights=bell(row, column, 1, 1.5))
        shares = amounts[:, row, column] * np.minimum(usual / (0.8 * overall), 1) ** 3
        for share, member in zip(shares / shares.sum(), members, strict=True):
            near = member * bell(row, column, side, 0.6)
            result += part[row, column] * share * near / near.sum()
    return result
