"""Why a pixel got its global belief: the remembered cells that voted on it."""

import operator
from collections import Counter
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from pyscene.data import Dataset, as_dataset, known_fingerprint, open_dataset
from pyscene.errors import InputError
from pyscene.inference.inputs import extract
from pyscene.inference.probability_map import HALO, ProbabilityMap, Strip
from pyscene.model import Segmenter
from pyscene.model.memory import PLACE_RANGE
from pyscene.model.resize import centres
from pyscene.model.segmenter import float32_inference
from pyscene.visualization import votes as drawing

Cells = dict[tuple[int, int], float]


class Vote(NamedTuple):
    image: str
    """The remembered image's name."""
    place: tuple[float, float]
    """Down and across that image, from 0 to 1."""
    label: str
    weight: float
    """A class's votes add up to its global belief at the pixel."""


@dataclass(frozen=True)
class Explanation:
    """The votes on one pixel, from ``Result.explain``.

    Attributes:
        pixel: Its row and column.
        label: The class that it was given, by both beliefs.
        votes: Each with its ``image``, ``place``, ``label`` and ``weight``; the heaviest first.
    """

    pixel: tuple[int, int]
    label: str
    votes: list[Vote] = field(repr=False)
    _photo: Tensor = field(repr=False, compare=False)
    _segmenter: Segmenter = field(repr=False, compare=False)

    @property
    def images(self) -> dict[str, float]:
        """Each remembered image's share of the vote, the largest first."""
        shares: dict[str, float] = {}
        for vote in self.votes:
            shares[vote.image] = shares.get(vote.image, 0) + vote.weight
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def draw(self, data: Any = None) -> Image.Image:
        """Draw the pixel in its photo, beside the images that voted most, with the votes marked.

        Args:
            data: What the model remembers, as a dataset, a path or pairs. A model holds no pixels,
                so without it each image is shown by the labels of its remembered cells.

        Returns:
            A PIL image.

        Example:
            >>> import pyscene, skimage.data
            >>> pyscene.label(skimage.data.rocket()).explain(50, 200).draw().mode
            'RGB'
        """
        state, memory = self._segmenter.state, self._segmenter.bank.memory
        entries = {memory.names[index]: index for index in memory.current()}
        shares = dict(list(self.images.items())[: drawing.MAX_IMAGES])
        pictures = {} if data is None else self._find(list(shares), data)
        for name in shares.keys() - pictures.keys():
            own = memory.subset([entries[name]])
            places = (own.places / PLACE_RANGE).numpy()
            pictures[name] = drawing.draw_cells(places, np.array(state.colors)[own.labels.numpy()])
        photo = self._photo[:3].permute(1, 2, 0).cpu().numpy()
        panels = [(name, share, pictures[name]) for name, share in shares.items()]
        colors = dict(zip(state.classes, state.colors, strict=True))
        return drawing.draw_votes(photo, self.pixel, self.label, self.votes, panels, colors)

    def _repr_png_(self) -> bytes | None:
        return self.draw()._repr_png_()

    def _find(self, names: list[str], data: Any) -> dict[str, np.ndarray]:
        """The pictures of those remembered images that ``data`` holds, under any name."""
        state = self._segmenter.state
        if not isinstance(data, Dataset | list | tuple):
            data = open_dataset(data)
        elif not isinstance(data, Dataset):
            data = as_dataset(data, classes=state.classes, purpose="test")
        known = dict(zip(state.memory.names, state.memory.fingerprints, strict=True))
        wanted, found = {known[name]: name for name in names}, {}
        for entry in sorted(data.entries, key=lambda entry: entry.name not in names):
            if not wanted:
                break
            image = entry.read().image
            if (name := wanted.pop(known_fingerprint(image, wanted), None)) is not None:
                found[name] = state.scaling.of_array(image)[:3].permute(1, 2, 0).numpy()
        return found


def explain(
    beliefs: ProbabilityMap, photo: Tensor, labels: Tensor, row: int, column: int
) -> Explanation:
    row, column, (height, width) = operator.index(row), operator.index(column), labels.shape
    if not (0 <= row < height and 0 <= column < width):
        raise InputError(
            f"Row {row}, column {column} is outside the {height} rows and {width} columns."
        )
    if labels[row, column] < 0:
        raise InputError(f"The image has no data at row {row}, column {column}.")
    segmenter, down, across = beliefs.segmenter, beliefs.down, beliefs.across
    memory, classes = segmenter.bank.memory, segmenter.state.classes
    cells, weights = _cells_behind(beliefs, row, column) if memory.names else {}, Counter[int]()
    for (top, vertical), (left, level) in product(
        *(zip(grid.starts, grid.blend_weights().tolist(), strict=True) for grid in (down, across))
    ):
        if inside := {
            (y - top, x - left): share * vertical[y - top] * level[x - left]
            for (y, x), share in cells.items()
            if 0 <= y - top < down.length and 0 <= x - left < across.length
        }:
            for key, weight in _voters(
                beliefs, beliefs.tile(beliefs.rows_of_tiles(top), left), inside
            ):
                weights[key] += weight  # type: ignore[assignment]

    keys = torch.tensor([key for key, _ in weights.most_common()]).long()
    owners = torch.bucketize(keys, memory.counts.cumsum(0), right=True).tolist()
    places = map(tuple, (memory.places[keys] / PLACE_RANGE).tolist())
    votes = [
        Vote(memory.names[owner], place, classes[memory.labels[key]], weights[key])
        for key, owner, place in zip(keys.tolist(), owners, places, strict=True)
    ]
    return Explanation((row, column), classes[labels[row, column]], votes, photo, segmenter)


def _cells_behind(beliefs: ProbabilityMap, row: int, column: int) -> Cells:
    """The cells whose global beliefs are blended into a pixel's, and the share of each.

    Upsampling is linear, so we upsample one belief for each cell that is 1 there and 0 elsewhere.
    """
    y, x = (row + 0.5) / beliefs.down.step, (column + 0.5) / beliefs.across.step
    rows, columns = (
        range(max(int(at) - HALO, 0), min(int(at) + HALO + 1, grid.cells))
        for at, grid in ((y, beliefs.down), (x, beliefs.across))
    )
    near = Strip.stack(list(beliefs.strips)).cut(rows.start, rows.stop)
    guide, cells = near.cut(columns.start, columns.stop, axis=2).guide, list(product(rows, columns))
    impulses = torch.eye(len(cells), device=guide.device).view(1, -1, len(rows), len(columns))
    fine = beliefs.segmenter.upsample(impulses, guide[None])[0].cpu()
    point = torch.tensor([(x - columns.start) / len(columns), (y - rows.start) / len(rows)])
    shares = F.grid_sample(
        fine[None], (2 * point - 1).view(1, 1, 1, 2), padding_mode="border", align_corners=False
    )
    pairs = zip(cells, shares.flatten().tolist(), strict=True)
    return {cell: share for cell, share in pairs if share > 0}


def _voters(beliefs: ProbabilityMap, tile: Tensor, cells: Cells) -> list[tuple[int, float]]:
    """The neighbours of some cells of a tile, with weights that add up to each cell's share."""
    segmenter, bank = beliefs.segmenter, beliefs.segmenter.bank
    rows, columns = torch.tensor(list(cells), device=segmenter.device).T
    with float32_inference(segmenter.device):
        features = extract(segmenter.backbone, tile[None], [beliefs.maps])
        _, embeddings, descriptors, *_ = segmenter.encode(tile[None], features)
        heights = centres(embeddings.shape[2], segmenter.device)[rows]
        queries = embeddings[0, :, rows, columns].T
        keys, weights = bank.voters(queries, heights, bank.retrieve(descriptors)[0])

        # Fusion rescales each class's votes as a whole.
        size = len(segmenter.state.classes)
        labels = bank.labels[keys].long() % size
        votes = weights.new_zeros(len(keys), size).scatter_add_(1, labels, weights)
        belief = segmenter.fusion(votes[..., None, None], votes[..., None, None])[0].flatten(1)
        weights *= (belief / votes).nan_to_num(0).gather(1, labels)
        weights *= weights.new_tensor(list(cells.values()))[:, None]
    return list(zip(keys.flatten().tolist(), weights.flatten().tolist(), strict=True))
