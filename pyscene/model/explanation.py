"""Why a pixel got its global belief: the remembered cells that voted on it."""

import operator
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from pyscene import ops
from pyscene.errors import InputError
from pyscene.model.bilateral import refine
from pyscene.model.memory import PLACE_RANGE
from pyscene.model.probability_map import ProbabilityMap
from pyscene.model.resize import centres
from pyscene.model.segmenter import Segmenter, float32_inference
from pyscene.model.serialization import ModelState
from pyscene.model.strips import HALO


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
    pixel: tuple[int, int]
    label: str
    """The class that the pixel was given, by both beliefs."""
    votes: list[Vote] = field(repr=False)
    """The heaviest first."""
    _photo: Tensor = field(repr=False, compare=False)
    _contents: ModelState = field(repr=False, compare=False)

    @property
    def images(self) -> dict[str, float]:
        """Each remembered image's share of the vote, the largest first."""
        shares: dict[str, float] = {}
        for vote in self.votes:
            shares[vote.image] = shares.get(vote.image, 0) + vote.weight
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def draw(self, data: Any = None) -> Image.Image:
        """The pixel in its photo, beside the images that voted most, with their places marked.

        A model holds no pixels. Give the ``data`` that it remembers (a dataset, a path or pairs)
        to see the photos; without it, each is shown by the labels of its remembered cells.
        """
        from pyscene.visualization.votes import draw_votes

        return draw_votes(self, self._photo, self._contents, data)

    def _repr_png_(self) -> bytes | None:
        return self.draw()._repr_png_()


def explain(
    sheet: ProbabilityMap, photo: Tensor, labels: Any, row: int, column: int
) -> Explanation:
    row, column, (height, width) = operator.index(row), operator.index(column), labels.shape
    if not (0 <= row < height and 0 <= column < width):
        raise InputError(
            f"Row {row}, column {column} is outside the {height} rows and {width} columns."
        )
    contents, weights = sheet.segmenter.contents, Counter[int]()
    rows, columns, shares = _cells_behind(sheet, row, column)
    for image, top, left, say in sheet.pieces(rows, columns) if contents.memory.names else ():
        inside = {
            (y - top, x - left): float(share * say[y - top, x - left])
            for (y, x), share in shares.items()
            if 0 <= y - top < say.shape[0] and 0 <= x - left < say.shape[1]
        }
        if inside:
            for key, weight in _voters(sheet.segmenter, image, inside):
                weights[key] += weight  # type: ignore[assignment]

    memory, keys = contents.memory, torch.tensor([key for key, _ in weights.most_common()]).long()
    owners = torch.bucketize(keys, memory.counts.cumsum(0), right=True).tolist()
    places = (memory.places[keys] / PLACE_RANGE).tolist()
    votes = [
        Vote(
            memory.names[owner], (down, across), contents.classes[memory.labels[key]], weights[key]
        )
        for key, owner, (down, across) in zip(keys.tolist(), owners, places, strict=True)
    ]
    label = contents.classes[int(labels[row, column])]
    return Explanation((row, column), label, votes, photo, contents)


def _cells_behind(
    sheet: ProbabilityMap, row: int, column: int
) -> tuple[range, range, dict[tuple[int, int], float]]:
    """The cells whose beliefs are blended into a pixel's, and the share of each.

    Enlarging is linear, so we enlarge one belief for each cell that is 1 there and 0 elsewhere.
    """
    grid = sum(band.joined.shape[1] for band in sheet.bands), sheet.bands[0].joined.shape[2]
    y, x = sheet.locate(row, column)
    rows, columns = (
        range(max(int(at) - HALO, 0), min(int(at) + HALO + 1, cells))
        for at, cells in zip((y, x), grid, strict=True)
    )
    guide = None
    if guides := [band.guide for band in sheet.bands if band.guide is not None]:
        side = sheet.segmenter.settings.edges
        guide = torch.cat(
            [part[..., columns.start * side : columns.stop * side] for part in guides], 1
        )
        guide = guide[:, rows.start * side : rows.stop * side].cpu()
    cells = [(down, across) for down in rows for across in columns]
    fine = refine(torch.eye(len(cells)).view(-1, len(rows), len(columns)), guide)
    point = torch.tensor([(x - columns.start) / len(columns), (y - rows.start) / len(rows)])
    shares = F.grid_sample(
        fine[None], (2 * point - 1).view(1, 1, 1, 2), padding_mode="border", align_corners=False
    )
    pairs = zip(cells, shares.flatten().tolist(), strict=True)
    return rows, columns, {cell: share for cell, share in pairs if share > 0}


def _voters(
    segmenter: Segmenter, image: Tensor, shares: dict[tuple[int, int], float]
) -> list[tuple[int, float]]:
    """The neighbours of some cells of an image, with weights that add up to each cell's share."""
    bank, join, settings = segmenter.bank, segmenter.join, segmenter.settings
    rows, columns = torch.tensor(list(shares), device=segmenter.device).T
    with float32_inference(segmenter.device):
        _, embeddings, descriptors, _ = segmenter.encoder.encode(image[None], settings.levels)
        ranges = bank.candidates(bank.retrieve(descriptors))[0].tolist()
        candidates = torch.tensor(sorted(key for span in ranges for key in range(*span)))
        candidates, queries = candidates.to(segmenter.device), embeddings[0, :, rows, columns].T
        distances, nearest = ops.knn(queries, bank.keys[candidates], settings.neighbours)
        keys = candidates[nearest]
        apart = bank.heights[keys] - centres(embeddings.shape[2], segmenter.device)[rows, None]
        weights = (-settings.alpha * distances - settings.gamma * apart.abs()).softmax(dim=1)

        # The join rescales each class's votes as a whole.
        labels = bank.labels[keys].long() % segmenter.num_classes
        votes = weights.new_zeros(len(keys), segmenter.num_classes).scatter_add_(1, labels, weights)
        belief = join(votes[..., None, None], votes[..., None, None])[0].flatten(1)
        weights *= (belief / votes).nan_to_num(0).gather(1, labels)
        weights *= weights.new_tensor(list(shares.values()))[:, None]
    return list(zip(keys.flatten().tolist(), weights.flatten().tolist(), strict=True))
