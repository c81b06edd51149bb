"""NOV-aware LRP the slow way: one concept, layer by layer, on the torch modules, in float64.

It shares no code with `cave.graph`, and follows the rules in docs/research/method.md. Autograd
supplies every transpose, and batch norm is read from the modules, not from a graph.
"""

import torch
from torch import nn
from torch.nn import functional as F

FLOOR, TRACE = 1e-6, 1e-9


def proportional(layer, a, relevance):
    """R_i = a_i Σ_j w_ij R_j / z_j, for a linear `layer` with no negative weight."""
    a = a.detach().clamp(min=FLOOR).requires_grad_()
    with torch.enable_grad():
        z = layer(a)
        (gradient,) = torch.autograd.grad(z, a, relevance / z.detach())
    return (a * gradient).detach()


def tent(x):
    """A 3×3 average at stride 2, in which overlapping pixels count half."""
    line = torch.tensor([0.5, 1.0, 0.5], dtype=x.dtype)
    kernel = torch.outer(line, line).expand(x.shape[1], 1, 3, 3)
    return F.conv2d(x, kernel, stride=2, padding=1, groups=x.shape[1])


def through_convolution(conv, norm, a, relevance, first=False):
    signs = norm.weight.sign()[:, None, None, None] if norm else 1
    weight = (conv.weight * signs).clamp(min=0)
    if first:
        weight, a = weight.sum(dim=1, keepdim=True), torch.ones_like(a[:, :1])
    weight = weight / weight.sum(dim=(1, 2, 3), keepdim=True).clamp(min=1e-30) + TRACE
    if conv.stride == (2, 2) and conv.kernel_size == (1, 1):
        return proportional(lambda x: F.conv2d(tent(x), weight), a, relevance)
    if conv.stride == (2, 2):
        odd = torch.arange(weight.shape[2]) % 2
        phase = 2 * odd[:, None] + odd
        for each in range(4):
            total = (weight * (phase == each)).sum(dim=(1, 2, 3), keepdim=True)
            weight = torch.where(phase == each, weight / total, weight)
    shape = conv.stride, conv.padding, conv.dilation, conv.groups
    return proportional(lambda x: F.conv2d(x, weight, None, *shape), a, relevance)


def through_bottleneck(block, x, relevance):
    first = F.relu(block.bn1(block.conv1(x)))
    second = F.relu(block.bn2(block.conv2(first)))
    main = block.bn3(block.conv3(second)).clamp(min=FLOOR)
    skip = (block.downsample(x) if block.downsample else x).clamp(min=FLOOR)
    on_main, on_skip = relevance * main / (main + skip), relevance * skip / (main + skip)
    on_main = through_convolution(block.conv3, block.bn3, second, on_main)
    on_main = through_convolution(block.conv2, block.bn2, first, on_main)
    on_main = through_convolution(block.conv1, block.bn1, x, on_main)
    if block.downsample:
        on_skip = through_convolution(*block.downsample, x, on_skip)
    return on_main + on_skip


def through_double(block, x, relevance):
    relevance = through_convolution(block[3], block[4], block[:3](x), relevance)
    return through_convolution(block[0], block[1], x, relevance)


def upsample(x, like):
    big = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
    return big[:, :, big.shape[2] - like.shape[2] :, big.shape[3] - like.shape[3] :]


@torch.no_grad()
def oracle(network, image, concept, payments):
    """The map (H, W) of the cells that pay `payments` (h, w) to the vector `concept`."""
    backbone, decoder = network.backbone, network.decoder
    stem = F.relu(backbone.bn1(backbone.conv1(image)))
    x, inputs, outputs = backbone.maxpool(stem), {}, {}
    stages = [backbone.layer1, backbone.layer2, backbone.layer3, backbone.layer4]
    for stage in stages:
        for block in stage:
            inputs[block], x = x, block(x)
        outputs[stage] = x
    skips = {decoder.blocks[1]: backbone.layer3, decoder.blocks[2]: backbone.layer2}
    below = {}
    for block in decoder.blocks:
        if block in skips:
            below[block], skip = x, outputs[skips[block]]
            x = torch.cat([skip, upsample(x, skip)], dim=1)
        inputs[block], x = x, block(x)

    folded = (concept @ decoder.projection.weight[:, :, 0, 0]).clamp(min=TRACE)
    products = x.clamp(min=FLOOR) * folded[:, None, None]
    relevance = payments * products / products.sum(dim=1, keepdim=True)

    waiting = {}
    for block in reversed(decoder.blocks):
        relevance = through_double(block, inputs[block], relevance)
        if block in skips:
            skip = outputs[skips[block]]
            waiting[skips[block]], rest = (
                relevance[:, : skip.shape[1]],
                relevance[:, skip.shape[1] :],
            )
            relevance = proportional(lambda a, skip=skip: upsample(a, skip), below[block], rest)
    for stage in reversed(stages):
        relevance = relevance + waiting.get(stage, 0)
        for block in reversed(stage):
            relevance = through_bottleneck(block, inputs[block], relevance)
    relevance = proportional(tent, stem, relevance)
    return through_convolution(backbone.conv1, backbone.bn1, image, relevance, first=True)[0, 0]


@torch.no_grad()
def chain_oracle(network, image, payments):
    """The same for a plain list of layers, and a concept of all ones."""
    *layers, projection = network
    inputs = [image]
    for layer in layers:
        inputs.append(layer(inputs[-1]))
    products = inputs.pop().clamp(min=FLOOR) * projection.weight.sum(dim=0).clamp(min=TRACE)
    relevance = payments * products / products.sum(dim=1, keepdim=True)
    for layer, a in reversed(list(zip(layers, inputs, strict=True))):
        if isinstance(layer, nn.Conv2d):
            relevance = through_convolution(layer, None, a, relevance, first=a is image)
        elif isinstance(layer, nn.MaxPool2d):
            relevance = proportional(nn.AvgPool2d(layer.kernel_size), a, relevance)
        elif isinstance(layer, nn.Upsample):
            relevance = proportional(layer, a, relevance)
        elif isinstance(layer, nn.ZeroPad2d):
            # What falls on the padding goes to the nearest real position.
            _, back = torch.func.vjp(nn.ReplicationPad2d(layer.padding), a)
            (relevance,) = back(relevance)
    return relevance[0, 0]
