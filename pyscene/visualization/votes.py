"""Draw an explanation: the pixel, and the remembered images that voted on it."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from pyscene.data import Dataset, as_dataset, fingerprint, open_dataset
from pyscene.model.explanation import Explanation
from pyscene.model.memory import PLACE_RANGE
from pyscene.model.serialization import ModelState
from pyscene.visualization.overlay import FAINT_INK, INK, PAPER, font, shorten, with_legend

SIDE, GAP, CAPTION, EM = 220, 8, 26, 13
COLUMNS, MAX_IMAGES = 4, 7
MARK = 13
"""The radius of the heaviest vote's mark."""


def draw_votes(
    explanation: Explanation, photo: Tensor, contents: ModelState, data: Any
) -> Image.Image:
    voters = dict(list(explanation.images.items())[:MAX_IMAGES])
    photos = {} if data is None else _find(list(voters), contents, data)
    colors = dict(zip(contents.classes, contents.colors, strict=True))
    heaviest = max((vote.weight for vote in explanation.votes), default=1)

    own = _fitted(photo.permute(1, 2, 0).cpu().numpy())
    place = (np.add(explanation.pixel, 0.5) / photo.shape[1:]).tolist()
    _mark(own, place, MARK / 2, colors[explanation.label])
    panels = [(own, explanation.label, "")]
    for name, share in voters.items():
        panel = _fitted(photos[name]) if name in photos else _cells(contents, name)
        for vote in explanation.votes:
            if vote.image == name:
                radius = max(MARK * (vote.weight / heaviest) ** 0.5, 2)
                _mark(panel, vote.place, radius, colors[vote.label])
        panels.append((panel, name, f"{share:.0%}  "))

    across, down = SIDE + GAP, SIDE + CAPTION
    size = min(len(panels), COLUMNS) * across + GAP, -(-len(panels) // COLUMNS) * down + GAP
    page = Image.new("RGB", size, PAPER)
    draw, face = ImageDraw.Draw(page), font(EM)
    for index, (panel, name, note) in enumerate(panels):
        left, top = GAP + index % COLUMNS * across, GAP + index // COLUMNS * down
        page.paste(panel, (left, top + SIDE - panel.height))
        indent = face.getlength(note)
        draw.text((left, top + SIDE + 3), note, FAINT_INK, face)
        draw.text((left + indent, top + SIDE + 3), shorten(name, face, SIDE - indent), INK, face)

    shares = np.zeros(len(contents.classes))
    for vote in explanation.votes:
        shares[contents.classes.index(vote.label)] += vote.weight
    return with_legend(page, shares, contents.classes, contents.colors)


def _find(names: list[str], contents: ModelState, data: Any) -> dict[str, np.ndarray]:
    """The pixels of those remembered images that ``data`` holds, under their name or another."""
    if not isinstance(data, Dataset | list | tuple):
        data = open_dataset(data)
    elif not isinstance(data, Dataset):
        data = as_dataset(data, classes=contents.classes, purpose="test")
    known = dict(zip(contents.memory.names, contents.memory.fingerprints, strict=True))
    wanted, found = {known[name]: name for name in names}, {}
    for entry in sorted(data.entries, key=lambda entry: entry.name not in names):
        if not wanted:
            break
        image = entry.read().image
        if (name := wanted.pop(fingerprint(image), None)) is not None:
            found[name] = image
    return found


def _fitted(pixels: np.ndarray) -> Image.Image:
    zoom = SIDE / max(pixels.shape[:2])
    height, width = (max(round(side * zoom), 1) for side in pixels.shape[:2])
    return Image.fromarray(pixels).resize((width, height))


def _cells(contents: ModelState, name: str) -> Image.Image:
    """What the memory knows of an image: each point in the colour of its nearest cell, dimmed."""
    from scipy.spatial import KDTree

    memory = contents.memory
    index = memory.names.index(name)
    start = int(memory.counts[:index].sum())
    own = slice(start, start + int(memory.counts[index]))
    points = np.moveaxis(np.mgrid[:SIDE, :SIDE], 0, 2) * (PLACE_RANGE / SIDE)
    labels = memory.labels[own].numpy()[KDTree(memory.places[own].numpy()).query(points)[1]]
    return Image.fromarray(((np.array(contents.colors)[labels] + PAPER) // 2).astype(np.uint8))


def _mark(panel: Image.Image, place: Any, radius: float, color: Any) -> None:
    centre = place[1] * panel.width, place[0] * panel.height
    ImageDraw.Draw(panel).circle(centre, radius, tuple(color), "white", 1 + (radius > 4))
