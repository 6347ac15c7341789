"""The papers' equations, written out with no shortcut. They read a neck's weights and none of its code."""

import math

import torch
from torch.nn import functional as F
from torchvision.ops import deform_conv2d


def conv(x, layer, **options):
    weight = layer.weight if layer.weight.ndim == 4 else layer.weight[:, :, None, None]
    return F.conv2d(x, weight, layer.bias, **options)


def blend(stage, level, x, staged):
    return staged if stage.gamma is None else x + stage.gamma[level].view(-1, 1, 1) * (staged - x)


def gate(module, x, y, product=False):
    a = torch.tanh(conv(x, module.switch, padding=1).mean((2, 3), keepdim=True))  # Eq. 2-3
    return (a * x) * ((1 - a) * y) if product else a * x + (1 - a) * y  # Eq. 1


def mcf(stage, laterals, image, dilations, product):
    gated = []
    for stem, module, lateral in zip(stage.stems, stage.gates, laterals, strict=True):
        small = F.adaptive_avg_pool2d(image, lateral.shape[2:])
        features = F.batch_norm(
            conv(small, stem[0], padding=1), None, None, stem[1].weight, stem[1].bias, True
        )
        gated.append(gate(module, features.relu(), lateral, product))  # Eq. 4
    fused = [gated[0]]
    for i, d in enumerate(dilations, 1):
        fused.append(
            gated[i] + conv(gated[i - 1], stage.cascade[i - 1], stride=2, padding=d, dilation=d)
        )  # Eq. 5
    return [blend(stage, i, x, fused[i]) for i, x in enumerate(laterals)]


def positions(channels, height, width):
    table = torch.zeros(4, channels // 4, height, width, dtype=torch.float64)
    for band in range(channels // 4):
        for row in range(height):
            for column in range(width):
                y, x = (value / 10000 ** (4 * band / channels) for value in (row, column))
                waves = [math.sin(y), math.cos(y), math.sin(x), math.cos(x)]
                table[:, band, row, column] = torch.tensor(waves, dtype=torch.float64)
    return table.flatten(0, 1)


def srt(stage, top, heads):
    x = top + positions(*top.shape[1:])
    states = [x, F.avg_pool2d(x, 2, ceil_mode=True), F.max_pool2d(x, 2, ceil_mode=True)]
    tokens = [state.flatten(2).mT for state in states]
    q = stage.query(tokens[0])
    k, v = (torch.cat([layer(t) for t in tokens], 1) for layer in (stage.key, stage.value))
    attended = [
        torch.softmax(q_n @ k_n.mT / math.sqrt(q_n.shape[-1]), -1) @ v_n  # Eq. 9
        for q_n, k_n, v_n in zip(*(t.chunk(heads, -1) for t in (q, k, v)), strict=True)
    ]
    hat = stage.attention_norm(stage.project(torch.cat(attended, -1)) + tokens[0])  # Eq. 6, 8
    out = stage.ffn_norm(stage.ffn[2](stage.ffn[0](hat).relu()) + hat)  # Eq. 7
    return blend(stage, 0, top, out.mT.reshape(top.shape))


def plf(stage, maps):
    out = [maps[0]]
    for i, x in enumerate(maps[1:]):
        phi = conv(out[i], stage.filters[i])
        w = F.adaptive_avg_pool2d(torch.tanh(phi + torch.tanh(phi) * out[i]).relu(), x.shape[2:])  # Eq. 10
        out.append(blend(stage, i, x, gate(stage.gates[i], conv(x, stage.projects[i]), x * w)))  # Eq. 11
    return out


def downward(stage, maps, top_down):
    out = list(maps)
    for i in reversed(range(len(maps) - 1)):
        x = maps[i] + F.interpolate(out[i + 1], maps[i].shape[2:]) if top_down else maps[i]
        if stage is not None:
            step = stage.steps[i]
            average, peak = (pool(out[i + 1], 1) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d))
            r = torch.tanh(conv(average, step.prompt).tanh() + conv(peak, step.prompt).tanh())  # Eq. 12
            x = blend(stage, i, x, gate(step.gate, conv(x, step.project), x * r))  # Eq. 13
        out[i] = x
    return out


def msba(
    neck, maps, image, dilations=(1, 3, 6), product_gate=False, plf_first=True, top_down=True, heads=8, **_
):
    """On P2-P5, in training mode."""
    maps = [conv(x, getattr(neck, f"fpn_lateral{i}")) for i, x in enumerate(maps, 2)]
    if neck.mcf is not None:
        maps = mcf(neck.mcf, maps, image, dilations, product_gate)
    if neck.srt is not None:
        maps[-1] = srt(neck.srt, maps[-1], heads)
    if neck.plf is not None and plf_first:
        maps = plf(neck.plf, maps)
    maps = downward(neck.cwp, maps, top_down)
    if neck.plf is not None and not plf_first:
        maps = plf(neck.plf, maps)
    maps = [conv(x, getattr(neck, f"fpn_output{i}"), padding=1) for i, x in enumerate(maps, 2)]
    return [*maps, F.max_pool2d(maps[-1], 1, 2)]


TABLE_1 = [(1, 2, 5, 7), (1, 5, 7, 9), (1, 7, 9, 11), (1, 9, 11, 13), (1, 11, 13, 15)]


def mrfe(stage, maps):
    out = []
    for i, x in enumerate(maps):
        groups = zip(x.chunk(4, 1), stage.levels[i].branches, TABLE_1[i], strict=True)
        fields = [conv(g, branch, padding=d, dilation=d, groups=g.shape[1]) for g, branch, d in groups]
        out.append(blend(stage, i, x, conv(torch.cat(fields, 1), stage.levels[i].mix)))
    return out


def constructor(stage, maps):
    out = []
    for i, (x, mix) in enumerate(zip(maps, stage.levels, strict=True)):
        parts = [conv(x, mix.same, padding=1)]
        if i + 1 < len(maps):
            parts.append(F.interpolate(conv(maps[i + 1], mix.coarser), x.shape[2:], mode="bilinear"))
        if i > 0:
            parts.append(conv(maps[i - 1], mix.finer, stride=2, padding=1))
        out.append(blend(stage, i, x, mix.norm(torch.cat(parts, 1)).relu()))
    return out


def spatial_weight(module, x):
    offsets, modulation = conv(x, module.offsets, padding=1).split([18, 9], 1)
    kernel = module.taps.weight.reshape(3, 3, -1).permute(2, 0, 1)[None]
    return deform_conv2d(x, offsets, kernel, padding=1, mask=modulation.sigmoid()).sigmoid()  # Eq. 2


def mlcs(stage, maps):
    channel = spatial = [1] * len(maps)
    if stage.channel is not None:
        means = torch.cat([F.adaptive_avg_pool2d(x, 1) for x in maps], 1)
        weights = conv(conv(means, stage.channel.squeeze).relu(), stage.channel.excite).sigmoid()  # Eq. 1
        channel = weights.split(maps[0].shape[1], 1)
    if stage.spatial is not None:
        spatial = [spatial_weight(module, x) for module, x in zip(stage.spatial, maps, strict=True)]
    return [blend(stage, i, x, x * channel[i] * spatial[i]) for i, x in enumerate(maps)]  # Eq. 3


def bft(neck, maps):
    for part, stage in ((mrfe, neck.mrfe), (constructor, neck.constructor), (mlcs, neck.mlcs)):
        if stage is not None:
            maps = part(stage, maps)
    return maps
