"""Joint bilateral upsampling (Kopf et al., 2007), by which beliefs follow the image's edges."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyscene.model.caching import cached
from pyscene.model.config import Settings


def bilateral_upsample(belief: Tensor, guide: Tensor, settings: Settings) -> Tensor:
    """Classes×rows×columns to the size of ``guide``, a picture of the same cells in bytes.

    Each point takes a mean of the 3×3 cells around it, weighted by their nearness in place and
    in colour. Probabilities therefore stay probabilities.
    """
    classes, rows, columns = belief.shape
    side = guide.shape[1] // rows
    points = guide.unflatten(2, (columns, side)).unflatten(1, (rows, side)).permute(0, 2, 4, 1, 3)
    points = points.to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 2)
    colours = _around(points.mean(dim=1))

    # side²×9×rows×columns, so that every step runs along whole rows of cells.
    weights = points.new_full((side**2, 9, rows, columns), settings.edge_contrast**2)
    for own, theirs in zip(points, colours, strict=True):
        difference = own[:, None] - theirs
        weights.addcmul_(difference, difference)
    weights = _nearness(side, settings.edge_reach, belief.device) / weights
    weights /= weights.sum(dim=1, keepdim=True)

    cells = torch.arange(rows * columns, dtype=torch.int32, device=belief.device)
    cells = _around(cells.view(1, rows, columns))[0].permute(1, 2, 0)
    by_point = (rows, side, columns, side, 9)
    fine = F.embedding_bag(
        cells[:, None, :, None].expand(by_point).reshape(-1, 9),
        belief.flatten(1).T.contiguous(),
        per_sample_weights=weights.unflatten(0, (side, side)).permute(3, 0, 4, 1, 2).reshape(-1, 9),
        mode="sum",
    )
    return fine.view(rows * side, columns * side, classes).clamp_(max=1).permute(2, 0, 1)


def _around(grid: Tensor) -> Tensor:
    """C×rows×columns to C×9×rows×columns: each cell's neighbours, with the border repeated."""
    rows, columns = grid.shape[1:]
    padded = F.pad(grid, (1, 1, 1, 1), mode="replicate")
    shifted = [padded[:, i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
    return torch.stack(shifted, dim=1)


@cached
def _nearness(side: int, reach: float, device: torch.device) -> Tensor:
    offsets = ((torch.arange(side) + 0.5) / side - 0.5)[:, None] - torch.arange(-1, 2)
    along = torch.exp(-offsets.square() / (2 * reach**2))
    return torch.kron(along, along)[..., None, None].to(device)
