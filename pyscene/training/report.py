"""What a fit says at its end."""

import time

import numpy as np

from pyscene.backbones import PRETRAINED
from pyscene.inference import Model


def report(model: Model, image: np.ndarray) -> list[str]:
    lines = []
    if scores := model.held_out:
        width = max(map(len, model.classes))
        lines.append("IoU on held-out training images:")
        for name in model.classes:
            score = f"{scores[name]:6.1%}" if name in scores else "too few examples to tell"
            lines.append(f"  {name:{width}}  {score}")
        lines.append(f"  {'mean':{width}}  {sum(scores.values()) / len(scores):6.1%}")
    elif model.settings.network == PRETRAINED:
        lines.append(
            "No accuracy is estimated: that takes whole masks of four or more varied images."
        )

    # Tiles cost alike, so a corner of a huge image tells its time.
    side = round(3 * model.settings.short_side / model.settings.scale) if model.tiled else None
    corner = image[:side, :side]
    model.label(image[:64, :64])
    start = time.perf_counter()
    model.label(corner)
    seconds = (time.perf_counter() - start) * image.size / corner.size
    return [
        *lines,
        *(f"{topic}: {model.describe()[topic]}." for topic in ("Input", "Scale")),
        f"A {image.shape[1]}×{image.shape[0]} image will take about "
        f"{float(f'{seconds:.2g}'):g} seconds on {model.device}.",
    ]
