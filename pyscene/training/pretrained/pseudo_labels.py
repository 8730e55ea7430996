"""Complete masks of strokes, which show no outline, so that a decoder can learn from them.

A classifier of each pixel's colour and texture is multiplied with the cells' belief, which counts
for less the more errors it makes on the strokes beside that classifier's. Only the labels are kept.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.data.colors import LUMA
from pyscene.model.filters import blur, filter_bank
from pyscene.training.optimizer import OptimizerConfig
from pyscene.training.pretrained.decoder import DecoderView
from pyscene.training.trainer import Stage, Trainer

SIGMA = 3
HIDDEN, STEPS, BATCH, NOISE = 48, 300, 512, 0.3
MAX_PIXELS = 20_000  # of one view, to train on
PIXEL_POWER, CELL_POWER, CELL_POWER_RANGE = 0.75, 0.6, (0.25, 1)
"""The cells' power is times the ratio of errors. A likelihood would overrate the cells, since
strokes keep away from outlines."""
PRIOR_FLOOR, PRIOR_POWER = 0.02, 0.8
"""Without these, the estimate of a rare class's frequency falls to 0."""


def pseudo_labelled(
    views: Sequence[DecoderView], beliefs: Sequence[Tensor], cell: int, trainer: Trainer
) -> list[DecoderView]:
    """The views with every pixel labelled, and with the ``beliefs`` of the final model."""

    def cell_logs(belief: Tensor) -> Tensor:
        planes = F.interpolate(belief.permute(2, 0, 1)[None], scale_factor=cell, mode="bilinear")
        return (planes[0].permute(1, 2, 0) + 0.01).log()

    parts = []
    for view in (view for view in views if view.mask.max() >= 0):
        known = (view.mask >= 0).nonzero()
        rows, columns = known[:: -(-len(known) // MAX_PIXELS)].T
        planes = local_features(view.pixels), cell_logs(view.belief), view.mask.long()
        parts.append([plane[rows, columns] for plane in planes])
    features, of_cells, labels = map(torch.cat, zip(*parts, strict=True))
    counts = labels.bincount(minlength=of_cells.shape[1])
    mean, deviation = features.mean(dim=0), features.std(dim=0, correction=0).clamp_min(1e-2)

    inputs, weights = (features - mean) / deviation, 1 / counts[labels]
    cumulative = weights.double().cumsum(0).numpy()
    network = nn.Sequential(nn.Linear(len(mean), HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, len(counts)))

    def loss(rng: np.random.Generator) -> Tensor:
        """With all classes equally likely."""
        steps = rng.random(BATCH) * cumulative[-1]
        rows = torch.from_numpy(cumulative.searchsorted(steps, "right"))
        noise = torch.from_numpy(rng.standard_normal((BATCH, len(mean)), np.float32))
        return F.cross_entropy(network(inputs[rows] + NOISE * noise), labels[rows])

    def classify(given: Tensor) -> Tensor:
        return (network((given - mean) / deviation).softmax(dim=-1) + 0.002).log()

    def error(logs: Tensor) -> float:
        return float(weights[logs.argmax(dim=1) != labels].sum() / weights.sum()) + 0.01

    optimizer = OptimizerConfig("adamw", "linear", 0.01, weight_decay=0.3)
    trainer.run(Stage("Pixels", STEPS, optimizer, network, network[2], loss), network)
    ratio = error(classify(features)) / error(of_cells)
    power = float(np.clip(CELL_POWER * ratio, *CELL_POWER_RANGE))

    def logits(view: DecoderView, belief: Tensor) -> Tensor:
        found = power * cell_logs(belief) + PIXEL_POWER * classify(local_features(view.pixels))
        return found.masked_fill_(counts == 0, -torch.inf)

    # Strokes say nothing of how common a class is, so EM estimates that (Saerens et al., 2002).
    sample = torch.cat(
        [logits(*pair)[::7, ::7].flatten(0, 1) for pair in zip(views[:8], beliefs, strict=False)]
    )
    prior = torch.zeros(len(counts))
    for _ in range(20):
        prior = ((sample + prior).softmax(dim=1).mean(dim=0) + PRIOR_FLOOR).log()
    return [
        view._replace(
            mask=view.mask.where(
                view.mask >= 0, (logits(view, belief) + PRIOR_POWER * prior).argmax(dim=2).short()
            ),
            belief=belief,
        )
        for view, belief in zip(views, beliefs, strict=True)
    ]


def local_features(pixels: Tensor) -> Tensor:
    """H×W×planes to H×W×F: each plane, plain and blurred, and a filter bank on the luma."""
    planes = pixels.permute(2, 0, 1).float().contiguous()
    luma = torch.tensordot(torch.tensor(LUMA), planes[:3], dims=1)
    return torch.stack([*planes, *(blur(one, SIGMA) for one in planes), *filter_bank(luma)], dim=2)
