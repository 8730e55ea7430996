"""segmentation_models.pytorch's U-Net on an ImageNet ResNet-18, trained for a given time."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.devices import mixed_precision

ENCODER, STRIDE = "tu-resnet18.a1_in1k", 32
BATCH, CROP, ZOOM, JITTER = 6, 192, 1.35, 0.15
RATE, ENCODER_RATE, WARM_UP, BALANCE = 0.003, 0.001, 0.1, 0.15
CPU = torch.device("cpu")


def fit_unet(
    pairs: Sequence[tuple[np.ndarray, np.ndarray]], classes: int, cpu_seconds: float, upright: bool
) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """A function from an image to its labels, and the steps that the time allowed.

    Images that are ``upright`` are only mirrored. Others are turned too.
    """
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    sample = torch.cat([_planes(image).flatten(1)[:, ::11] for image, _ in pairs], dim=1)
    mean, deviation = sample.mean(dim=1)[:, None, None], sample.std(dim=1)[:, None, None]
    images = [(_planes(image) - mean) / deviation for image, _ in pairs]
    masks = [torch.tensor(labels, dtype=torch.float32)[None] for _, labels in pairs]
    places = [
        torch.cat(
            [F.pad((mask[0] == label).nonzero(), (1, 0), value=i) for i, mask in enumerate(masks)]
        )
        for label in range(classes)
    ]
    areas = np.array([len(some) for some in places]) / sum(map(len, places))
    chances = (areas + (areas > 0) / np.count_nonzero(areas)) / 2  # half the crops go by class
    weights = torch.tensor(areas.clip(1e-4) ** -BALANCE, dtype=torch.float32)
    side = min(CROP, *(min(mask.shape[1:]) // STRIDE * STRIDE for mask in masks))

    def crop() -> tuple[Tensor, Tensor]:
        some = places[rng.choice(classes, p=chances)]
        index, *centre = some[rng.integers(len(some))].tolist()
        shape = np.array(masks[index].shape[1:])
        size = min(round(side * ZOOM ** rng.uniform(-1, 1)), shape.min())
        top, left = (centre - rng.integers(size, size=2)).clip(0, shape - size)
        box = np.s_[None, :, top : top + size, left : left + size]
        image = F.interpolate(images[index][box], side, mode="bilinear")
        both = torch.cat([image, F.interpolate(masks[index][box], side, mode="nearest-exact")], 1)[
            0
        ]
        both = both.flip(2) if rng.integers(2) else both
        both = both if upright else both.rot90(int(rng.integers(4)), (1, 2))
        gain, offset = JITTER * (torch.randn(2, 1, 1, 1) + torch.randn(2, len(mean), 1, 1) / 4)
        return both[:-1] * gain.exp() + offset, both[-1].long()

    network = smp.Unet(ENCODER, encoder_weights=True, in_channels=len(mean), classes=classes)
    network.to(memory_format=torch.channels_last)
    rest = [*network.decoder.parameters(), *network.segmentation_head.parameters()]
    groups = [{"params": network.encoder.parameters()}, {"params": rest}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    dice, start, steps = smp.losses.DiceLoss("multiclass", ignore_index=-1), time.process_time(), 0
    while (done := (time.process_time() - start) / cpu_seconds) < 1:
        share = min(done / WARM_UP + 0.01, (1 + math.cos(math.pi * done)) / 2)
        for group, rate in zip(optimizer.param_groups, (ENCODER_RATE, RATE), strict=True):
            group["lr"] = rate * share
        batch, labels = map(torch.stack, zip(*(crop() for _ in range(BATCH)), strict=True))
        with mixed_precision(CPU):
            logits = network(batch.contiguous(memory_format=torch.channels_last))
        logits = logits.to(torch.float32, memory_format=torch.contiguous_format)
        (
            F.cross_entropy(logits, labels, weights, ignore_index=-1) + dice(logits, labels)
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        steps += 1

    @torch.no_grad()
    def label(image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        planes = ((_planes(image) - mean) / deviation)[None]
        planes = F.pad(planes, (0, -width % STRIDE, 0, -height % STRIDE), mode="reflect")
        with mixed_precision(CPU):
            return network.eval()(planes)[0, :, :height, :width].argmax(dim=0).numpy()

    return label, steps


def _planes(image: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ma.filled(image.astype(np.float32), 0)).permute(2, 0, 1)
