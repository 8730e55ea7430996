"""The last stage of a fit: train a decoder, validate and calibrate it, and train it on the rest."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.devices import mixed_precision
from pyscene.model import ModelState
from pyscene.model.bilateral import bilateral_upsample
from pyscene.model.decoder import Decoder
from pyscene.model.resize import resize_image
from pyscene.ops.upsampling import upsample_argmax
from pyscene.training.cross_validation import POINTS
from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.decoder import DecoderView, train_decoder
from pyscene.training.pretrained.pseudo_labels import pseudo_labelled
from pyscene.training.trainer import Trainer
from pyscene.training.tuning import bisect, class_ious, confusion_score

USUAL_AREA, MOST = 30 * 512**2, 2.5
"""``decoder_steps`` is for so many labelled pixels. Steps follow their root, up to this factor."""
FIRST, LATER_RATE = 0.55, 0.7
"""The share of the steps before validation, and the learning rate's factor after it."""
STROKE_SHARE, STROKE_TEMPERATURE = 0.15, 2.5
"""Pseudo-labels are learned in few steps, and are often wrong where the decoder is sure of them."""
WEIGHTS = {0.0: 0.02, 0.5: 0.01, 0.75: 0.0, 1.0: 0.0}
"""The decoder's shares beside the cells' own beliefs, each with the margin that it must win by.

The scores are of a decoder that is half trained, so they understate it.
"""
PARTIAL_MARGIN = 0.07
"""More for a decoder that saw under half of the images: the final classifier has seen all."""
USUAL_TEMPERATURE = 1.5
MAX_POINTS = 2_000_000
"""Classes×pixels that are kept for calibration."""


def fit_decoder(
    state: ModelState,
    views: Sequence[DecoderView],
    held: Sequence[Tensor],
    plain: Sequence[bool],
    share: float,
    config: PretrainedConfig,
    trainer: Trainer,
) -> tuple[ModelState, Tensor | None]:
    """The model with a decoder if one helps, and each class's IoU on the ``held`` cells.

    The views are of this ``share`` of the training images.
    """
    decoder = _new_decoder(state, views)
    area = sum(int((view.mask >= 0).sum()) for view, own in zip(views, plain, strict=True) if own)
    steps = config.decoder_steps * min(math.sqrt(area / USUAL_AREA), MOST)

    trainable = [_within(view, ~cells) for view, cells in zip(views, held, strict=True)]
    scored = [_within(v, cells) for v, cells, own in zip(views, held, plain, strict=True) if own]
    first, validation = list(filter(None, trainable)), list(filter(None, scored))
    if not first or not validation:
        return state, None
    rate = config.decoder_learning_rate
    train_decoder(decoder, first, trainer, "Decoder without fold 1", round(FIRST * steps), rate)
    margin = PARTIAL_MARGIN * (share < 0.5)
    confusion, chosen = _validate(decoder, validation, state, margin, trainer.device)
    if not chosen["decoder_weight"]:
        return state, None
    train_decoder(decoder, views, trainer, "Decoder", round((1 - FIRST) * steps), rate * LATER_RATE)
    return _with_decoder(state, decoder, **chosen), class_ious(confusion)


def fit_decoder_to_strokes(
    state: ModelState,
    views: Sequence[DecoderView],
    beliefs: Sequence[Tensor],
    config: PretrainedConfig,
    trainer: Trainer,
) -> ModelState:
    """``beliefs`` are those that ``state`` gives the views. Nothing can validate this decoder."""
    decoder, steps = _new_decoder(state, views), round(STROKE_SHARE * config.decoder_steps)
    views = pseudo_labelled(views, beliefs, decoder.cell, trainer)
    train_decoder(decoder, views, trainer, "Decoder", steps, config.decoder_learning_rate)
    # A temperature moves probability to every rival class, so many classes need a lower one.
    rivals = max(int(state.priors.count_nonzero()) - 1, 1)
    temperature = STROKE_TEMPERATURE / (1 + math.log(rivals) / 4)
    return _with_decoder(state, decoder, decoder_temperature=round(temperature, 3))


def _within(view: DecoderView, cells: Tensor) -> DecoderView | None:
    """Labelled in these cells alone. None if they have no label."""
    if not cells.any():
        return None
    if not cells.all():
        side = len(view.mask) // len(cells)
        pixels = cells.repeat_interleave(side, 0).repeat_interleave(side, 1)
        view = view._replace(mask=view.mask.where(pixels, -1))
    return view if view.mask.max() >= 0 else None


def _new_decoder(state: ModelState, views: Sequence[DecoderView]) -> Decoder:
    options, classes = state.settings.architecture["decoder"], len(state.classes)
    decoder = Decoder(state.scaling.planes, views[0].features.shape[2], classes, **options)
    pixels = torch.cat([view.pixels[::7, ::7].flatten(0, 1) for view in views]).float()
    decoder.mean.copy_(pixels.mean(dim=0).half()[:, None, None])
    decoder.std.copy_(pixels.std(dim=0, correction=0).clamp_min(1).half()[:, None, None])
    return decoder


def _with_decoder(state: ModelState, decoder: Decoder, **chosen: Any) -> ModelState:
    settings = dataclasses.replace(state.settings, decode=True, **chosen)
    return dataclasses.replace(state, settings=settings, decoder=decoder.to("cpu", torch.float16))


def _validate(
    decoder: Decoder,
    views: Sequence[DecoderView],
    state: ModelState,
    margin: float,
    device: torch.device,
) -> tuple[Tensor, dict[str, float]]:
    """The confusion at the decoder's best weight, and the settings that give and calibrate it.

    Any weight must beat 0 by a further ``margin``.
    """
    size, settings, samples = len(state.classes), state.settings, []
    confusions = torch.zeros(len(WEIGHTS), size, size, device=device)
    for view in views:
        pixels, mask, features, belief = (part.to(device) for part in view)
        pixels, belief, known = pixels.permute(2, 0, 1), belief.permute(2, 0, 1).float(), mask >= 0
        with mixed_precision(device):
            logits = decoder(pixels[None], decoder.summarise(features[None]), belief[None])[0]
        logits[state.priors == 0] = -1e4
        guide = resize_image(pixels, (POINTS * belief.shape[1], POINTS * belief.shape[2]))
        plain = bilateral_upsample(belief, guide, settings)
        plain = F.interpolate(plain[None], logits.shape[1:], mode="bilinear")[0]
        decoded = (logits / USUAL_TEMPERATURE).softmax(dim=0)
        for confusion, weight in zip(confusions, WEIGHTS, strict=True):
            labels = upsample_argmax(plain.lerp(decoded, weight).clamp(0, 1), *mask.shape)[0]
            codes = mask[known].long() * size + labels[known]
            confusion += codes.bincount(minlength=size**2).view(size, size)
        truth = F.interpolate(mask[None, None].float(), logits.shape[1:], mode="nearest-exact")
        truth = truth.flatten()
        rows = (truth >= 0).nonzero()[:: -(-len(views) * logits.numel() // MAX_POINTS) | 1, 0]
        samples.append((logits.flatten(1)[:, rows].T, plain.flatten(1)[:, rows].T, truth[rows]))

    pairs = zip(confusions, WEIGHTS.values(), strict=True)
    scores = [confusion_score(one) - needed for one, needed in pairs]
    scores[0] += margin
    weight = list(WEIGHTS)[best := scores.index(max(scores))]
    logits, plain, truth = map(torch.cat, zip(*samples, strict=True))

    def excess(power: float) -> float:
        confidence, labels = plain.lerp((logits * power).softmax(dim=1), weight).max(dim=1)
        return float(confidence.mean() - (labels == truth).float().mean())

    temperature = round(1 / bisect(excess, 0.3, 1.2), 3)
    return confusions[best], {"decoder_weight": weight, "decoder_temperature": temperature}
