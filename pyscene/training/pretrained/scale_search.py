"""Choose between whole scenes and finer tiles, by what a linear probe gains on held-out data."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.backbones import Backbone
from pyscene.data import Dataset
from pyscene.inference.strategies import Strategy, View
from pyscene.model import Settings
from pyscene.model.resize import resize_labels
from pyscene.model.scaling import BandScaling
from pyscene.training.cross_validation import FOLDS, POINTS, Folds
from pyscene.training.scales import WORTH_TILES, scale_for_objects
from pyscene.training.tuning import class_ious

IMAGES, TILES = 8, 16
"""That the probe sees: in all, and at each fixed scale."""
ZOOMS = (2, 4)
"""The scales to try, as multiples of a whole scene's. They stop at the images' own resolution."""
MARGIN = 0.02
"""The mean IoU that each doubling must gain, since it takes four times as long."""
PRIOR = 0.06
"""The gain that is assumed for the scale that the objects' sizes call for."""
LEAST_LABELLED = 0.5
"""The share of a typical mask. Strokes show no outlines, so they cannot score a scale."""
RIDGE, BALANCE = 0.3, 0.3


class ProbeView(NamedTuple):
    image: int
    features: Tensor
    """Cells×F."""
    mask: Tensor
    """With ``POINTS`` points to a cell's side."""
    places: Tensor
    weight: float


def choose_scale(
    data: Dataset,
    scaling: BandScaling,
    settings: Settings,
    backbone: Backbone,
    device: torch.device,
) -> float:
    """0 for whole scenes. The backbone runs only if some finer scale is worth a trial."""
    by_size = scale_for_objects(data, settings.short_side, backbone.cell)
    some = data.subset(range(0, len(data), -(-len(data) // IMAGES)))
    measured = [(min(labels.shape), np.mean(labels >= 0)) for _, _, labels in some]
    side, labelled = np.median(measured, axis=0).tolist()
    if labelled < LEAST_LABELLED:
        return by_size
    whole = settings.short_side / side
    scales = [by_size] if by_size else []
    for scale in (min(whole * zoom, 1) for zoom in ZOOMS):
        if all(max(scale / one, one / scale) >= WORTH_TILES for one in scales):
            scales += [scale] * (scale >= WORTH_TILES * whole)
    if not scales:
        return 0.0

    def worth(scale: float, gain: float) -> float:
        return gain + PRIOR * (scale == by_size) - MARGIN * math.log2(scale / whole)

    gains = held_out_gains(some, scaling, settings, backbone.on(device), device, scales)
    best = max(zip(scales, gains, strict=True), key=lambda pair: worth(*pair))
    return best[0] if worth(*best) > 0 else 0.0


def held_out_gains(
    data: Dataset,
    scaling: BandScaling,
    settings: Settings,
    backbone: Backbone,
    device: torch.device,
    scales: Sequence[float],
) -> list[float]:
    """Each fixed scale's mean IoU less that of whole scenes, on the pixels of the same tiles."""
    views: dict[float, list[ProbeView]] = {scale: [] for scale in (0, *scales)}
    for index, (_, image, labels) in enumerate(data):
        pixels = scaling.of_array(image)
        for scale, found in views.items():
            strategy = Strategy.of(dataclasses.replace(settings, scale=scale), backbone)
            plain = strategy.views(pixels, labels, TILES // len(data))
            found += [_probe_view(index, one, backbone, device) for one in plain]
    if not views[0]:
        return [0.0] * len(scales)
    folds, size, gains = Folds(len(data), 1, len(data.classes), 0), len(data.classes), []
    coarse = dict(zip((v.image for v in views[0]), _predict(views[0], folds, size), strict=True))
    for scale in scales:
        confusions = torch.zeros(2, size**2)
        for view, fine in zip(views[scale], _predict(views[scale], folds, size), strict=True):
            places = view.places.T.view(1, 2, len(view.mask) // POINTS, -1).flip(1) * 2 - 1
            grid = F.interpolate(places, view.mask.shape, mode="bilinear").permute(0, 2, 3, 1)
            both = (
                F.interpolate(fine, view.mask.shape, mode="bilinear"),
                F.grid_sample(coarse[view.image], grid, padding_mode="border", align_corners=False),
            )
            for confusion, scores in zip(confusions, both, strict=True):
                pairs = (view.mask * size + scores[0].max(dim=0).indices)[view.mask >= 0]
                confusion += pairs.bincount(minlength=size**2) * view.weight
        tiled, whole = (class_ious(one.view(size, size)).nanmean() for one in confusions)
        gains.append(float((tiled - whole).nan_to_num(0)))
    return gains


def _probe_view(image: int, view: View, backbone: Backbone, device: torch.device) -> ProbeView:
    """The later half of the layers, and any spectral bands."""
    with torch.no_grad():
        maps = backbone(view.image[None].to(device))[0, sum(backbone.channels[:2]) :].cpu()
    mask = resize_labels(view.mask, (maps.shape[1] * POINTS, maps.shape[2] * POINTS)).long()
    return ProbeView(image, maps.flatten(1).T.float(), mask, view.places, view.weight)


def _predict(views: Sequence[ProbeView], folds: Folds, size: int) -> Iterator[Tensor]:
    """Out-of-fold scores of each view, 1×classes×h×w, by ridge regression.

    It predicts the four quarters of each cell, since a decoder too places outlines within one.
    """
    features, parts = torch.cat([view.features for view in views]), []
    features -= features.mean(dim=0)
    features = F.pad(features / features.std(dim=0, correction=0).clamp_min(1e-3), (0, 1), value=9)
    for view in views:
        planes = (view.mask == torch.arange(size)[:, None, None]).float()
        parts.append(F.pixel_unshuffle(F.avg_pool2d(planes, POINTS // 2), 2).flatten(1).T)
    targets = torch.cat(parts).unflatten(1, (size, 4))
    areas = targets.sum(dim=(0, 2)).clamp_min(1)
    targets *= (areas**-BALANCE)[:, None]
    weights = targets.sum(dim=(1, 2))[:, None]
    of_cells = torch.cat([folds.of(view.image, view.places) for view in views])
    scores, totals = torch.empty(len(features), size * 4), []
    for rows in (of_cells == fold for fold in range(FOLDS)):
        right = torch.cat([features[rows] * weights[rows], targets[rows].flatten(1)], dim=1)
        totals.append(features[rows].T @ right)
    for fold, own in enumerate(totals):
        gram, moments = (sum(totals) - own).split([features.shape[1], size * 4], dim=1)
        gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-6)
        scores[of_cells == fold] = features[of_cells == fold] @ torch.linalg.solve(gram, moments)
    for view, part in zip(views, scores.split([len(v.features) for v in views]), strict=True):
        yield F.pixel_shuffle(part.T.reshape(1, size * 4, len(view.mask) // POINTS, -1), 2)
