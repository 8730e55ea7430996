"""The one way from a batch of images to beliefs: section 4 of Shuai et al., and then a decoder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyscene.backbones import Backbone
from pyscene.backbones.convnet import folded
from pyscene.devices import fast_type
from pyscene.model.bank import MemoryBank
from pyscene.model.bilateral import bilateral_upsample
from pyscene.model.corrections import Corrections, corrected
from pyscene.model.decoder import Decoder
from pyscene.model.fusion import Fusion
from pyscene.model.heads import Encoding, Heads
from pyscene.model.novelty import Novelty
from pyscene.model.propagation import neighbour_graph
from pyscene.model.resize import cell_step, resize_image, working_size
from pyscene.model.state import ModelState


class Beliefs(NamedTuple):
    """Class probabilities on the grid of cells, each B×classes×rows×columns."""

    local: Tensor
    global_: Tensor
    fused: Tensor
    context: Tensor
    """What else the decoder reads of each cell. Without one, it has no channels."""
    exemplars: Tensor
    """B×E: the remembered images that voted, nearest first."""


class Segmenter(nn.Module):
    """A fitted model as a torch module. ``Model.segmenter`` makes one.

    Nothing in it is trained further, and it gives no gradients.
    """

    def __init__(
        self, state: ModelState, device: torch.device, previous: "Segmenter | None" = None
    ) -> None:
        """``previous`` is the same model before images were added. They share their parts."""
        super().__init__()
        self.state, self.settings, seen = state, state.settings, state.priors > 0
        self.backbone: Backbone = previous.backbone if previous else state.backbone.on(device)
        self.heads: Heads = previous.heads if previous else folded(state.heads, device)
        bank = previous.bank if previous else None
        self.bank: MemoryBank = MemoryBank(state.memory, seen, state.settings, device, bank)
        self.fusion = Fusion(state.settings, state.priors).to(device)
        self.decoder: Decoder | None = None
        self.corrections: Corrections | None = None
        if state.decoder and state.settings.decode:
            self.decoder = folded(state.decoder, device).to(fast_type(device))
            if state.memory.error_counts.any():
                self.corrections = Corrections(state.memory, seen, state.settings).to(device)
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Beliefs]:
        """B×C×H×W images in their own units to B×classes×H×W probabilities, and the beliefs."""
        with float32_inference(self.device):
            return self.segment(self.state.scaling(images), self.blocks(images.shape[2:]))

    def blocks(self, shape: Sequence[int]) -> list[int]:
        """How many times ``backbone.multiple`` fits down and across an image that it sees."""
        if step := self._tile_step:
            return [(side + step - 1) // step for side in shape]
        multiple = self.backbone.multiple
        return [side // multiple for side in working_size(shape, self.settings, multiple)]

    def segment(self, planes: Tensor, blocks: Sequence[int]) -> tuple[Tensor, Beliefs]:
        """As ``forward``, from scaled bytes."""
        settings, (height, width), (rows, columns) = self.settings, planes.shape[2:], blocks
        if step := self._tile_step:  # filled up to whole cells, as a tile at an image's edge is
            planes = F.pad(
                planes, (0, columns * step - width, 0, rows * step - height), "replicate"
            )
        size = rows * self.backbone.multiple, columns * self.backbone.multiple
        scaled = resize_image(planes, size, settings.resampling)
        beliefs = self.believe(self.encode(scaled))
        pixels = planes if self.decoder or step else scaled
        guide = self.guide(pixels, beliefs.fused.shape[2:])
        probabilities = self.decode(beliefs.fused, beliefs.context, guide)
        probabilities = F.interpolate(probabilities, planes.shape[2:], mode="bilinear")
        return probabilities[..., :height, :width], beliefs

    def encode(self, images: Tensor, features: Tensor | None = None) -> Encoding:
        """Of images at the working scale, whose backbone ``features`` may be known already."""
        features = self.backbone(images) if features is None else features
        return self.heads(features, images, self.settings.levels)

    def believe(self, encoding: Encoding) -> Beliefs:
        graph = neighbour_graph(encoding.affinity, self.settings) if self.settings.spread else None
        local = self.fusion.local_belief(self.fusion.smooth_logits(encoding.logits, graph))
        exemplars = self.bank.retrieve(encoding.descriptors)
        votes = self.bank.vote(encoding.embeddings, exemplars)
        global_, fused = self.fusion(local, votes) if self.bank.names else (votes, local)
        context = [part(encoding.cells) for part in self._readers] or [local[:, :0]]
        return Beliefs(local, global_, fused, torch.cat(context, dim=1).float(), exemplars)

    def guide(self, planes: Tensor, grid: tuple[int, ...]) -> Tensor:
        """The pixels that ``decode`` reads under a grid of cells. It may read no planes."""
        side = self.decoder.cell if self.decoder else self.settings.edges
        if not side:
            return torch.empty(*planes.shape[:-3], 0, *grid, device=self.device)
        mode = self.settings.resampling if self.decoder else "bilinear"
        return resize_image(planes, (grid[0] * side, grid[1] * side), mode).to(self.device)

    def decode(self, fused: Tensor, context: Tensor, guide: Tensor) -> Tensor:
        """Probabilities that follow the pixels. They need only be enlarged bilinearly."""
        if not (decoder := self.decoder):
            return self.upsample(fused, guide)
        trained = decoder.embed.in_channels
        logits = decoder(guide, context[:, : decoder.width], fused[:, :trained])
        if self.fusion.has_unseen:
            logits = F.pad(logits, (0, 0, 0, 0, 0, fused.shape[1] - trained))
            logits.masked_fill_(self.fusion.unseen, -torch.inf)
        probabilities = logits.div_(self.settings.decoder_temperature).softmax(dim=1)
        if (weight := self.settings.decoder_weight) < 1:
            plain = F.interpolate(self.upsample(fused, guide), logits.shape[2:], mode="bilinear")
            probabilities = probabilities.lerp_(plain, 1 - weight)
        return (
            corrected(probabilities, context[:, decoder.width :], self.settings)
            if self.corrections
            else probabilities
        )

    def upsample(self, belief: Tensor, guide: Tensor) -> Tensor:
        """A belief upsampled linearly, so that its votes still add up."""
        if not (side := self.settings.edges):
            return belief
        guide = resize_image(guide, (belief.shape[2] * side, belief.shape[3] * side))
        parts = [
            bilateral_upsample(*pair, self.settings) for pair in zip(belief, guide, strict=True)
        ]
        return parts[0][None] if len(parts) == 1 else torch.stack(parts)

    @property
    def _tile_step(self) -> int:
        """The image's pixels along one of ``blocks``, at a fixed scale. 0 for whole scenes."""
        scale, cell = self.settings.scale, self.backbone.cell
        return cell_step(scale, cell) * self.backbone.multiple // cell if scale else 0

    @property
    def _readers(self) -> list[Callable[[Any], Tensor]]:
        """The parts that read each cell's features for ``decode``."""
        return [
            part for part in (self.decoder and self.decoder.summarise, self.corrections) if part
        ]

    @cached_property
    def novelty(self) -> Novelty | None:
        return Novelty.of(self.bank)

    @property
    def device(self) -> torch.device:
        return self.fusion.bias.device

    def train(self, mode: bool = True) -> "Segmenter":
        return super().train(False)  # it stays frozen inside a module that is trained


@contextmanager
def float32_inference(device: torch.device) -> Iterator[None]:
    """Labels do not depend on the caller's autocast."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
