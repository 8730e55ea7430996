"""Write a model's ``Segmenter`` as one ONNX file, which docs/onnx.md describes."""

import hashlib
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnxscript import ir, optimizer
from torch import Tensor, nn

from pyscene.backbones.convnet import folded
from pyscene.errors import InputError
from pyscene.export.overwrite import Record, read_record, replacing
from pyscene.files import check_writable
from pyscene.inference.onnx_forms import OPSET, TRANSLATIONS, PlainOperators, free_sizes
from pyscene.model import ModelState, Segmenter
from pyscene.model.resize import cell_step

CPU = torch.device("cpu")
MAX_BYTES = 2_000_000_000
"""Of weights and keys. A protocol buffer ends at 2 GiB."""


class Labeller(nn.Module):
    """The segmenter in float32 and in torch's own operators, and then the decision."""

    def __init__(self, state: ModelState) -> None:
        super().__init__()
        self.segmenter = Segmenter(state, CPU)
        self.segmenter.backbone = folded(state.backbone, CPU)
        if state.decoder and self.segmenter.decoder:
            self.segmenter.decoder = folded(state.decoder, CPU)

    def forward(self, image: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gives labels, confidence and ``self.blocks(image)``, which it also takes.

        Traced as an input, its shape is two plain symbols. As formulas of the image's size they
        would be slow to trace, and torch would rearrange their rounding.
        """
        with PlainOperators():
            planes = self.segmenter.state.scaling(image, guess_units=False)
            confidence, labels = self.segmenter.segment(planes, blocks.shape)[0].max(dim=1)
        has_data = (image.abs() < torch.inf).any(dim=1)
        return labels.int().where(has_data, -1), confidence.where(has_data, 0), self.blocks(image)

    def blocks(self, image: Tensor) -> Tensor:
        return image.new_zeros(self.segmenter.blocks(image.shape[2:]))


def write_onnx(path: Path, state: ModelState) -> None:
    check_writable(path)
    read_record(path, _inspect)
    parts = filter(None, (state.backbone, state.heads, state.decoder))
    size = 4 * sum(t.numel() for part in parts for t in part.parameters())
    if (size := size + 4 * state.memory.codes.numel()) > MAX_BYTES:
        raise InputError(f"The model has {size / 1e9:.1f} GB, and one ONNX file holds at most 2.")
    model = _traced(Labeller(state).eval())
    model.producer_name, model.producer_version = "pyscene", version("pyscene-labeling")
    model.metadata_props.update(_metadata(state))
    proto = ir.to_proto(model)
    proto.metadata_props.add(key="checksum", value=_checksum(proto))
    with replacing(path, _inspect) as temporary:
        temporary.write_bytes(proto.SerializeToString())


def _traced(labeller: Labeller) -> ir.Model:
    scaling, free = labeller.segmenter.state.scaling, torch.export.Dim.DYNAMIC
    # No two sizes are equal, and none is special, or tracing would take that for granted.
    image = torch.zeros(1, scaling.count if scaling.selected else 3, 1013, 1531)
    with _quiet(), free_sizes(labeller):
        program = torch.onnx.export(
            labeller,
            (image, labeller.blocks(image)),
            input_names=["image", "blocks"],
            output_names=["labels", "confidence"],
            dynamic_shapes=({2: free, 3: free}, {0: free, 1: free}),
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,  # not before the graph is whole
            verbose=False,
        )
    assert program
    model, graph = program.model, program.model.graph
    graph.inputs.pop().replace_all_uses_with(graph.outputs.pop())
    graph.sort()
    for node in graph:  # torch notes Python's floats as float32
        for value in node.outputs:
            if value.shape == [] and value.dtype == ir.DataType.FLOAT:
                value.type = None
    optimizer.optimize(model)
    for value in (*graph.inputs, *graph.outputs):
        value.shape = ir.Shape([1, *[image.shape[1]] * value.is_graph_input(), "height", "width"])
    ir.passes.common.ClearMetadataAndDocStringPass()(model)  # they hold the paths of this machine
    return model


def _metadata(state: ModelState) -> dict[str, str]:
    settings, scaling, backbone, tile = state.settings, state.scaling, state.backbone, None
    if settings.scale:
        cells = (
            max(settings.short_side // backbone.multiple, 1) * backbone.multiple // backbone.cell
        )
        tile = cells * cell_step(settings.scale, backbone.cell)
    names = scaling.names or [""] * scaling.count
    facts = {
        "classes": state.classes,
        "colors": state.colors,
        "bands": names if scaling.selected else ["red", "green", "blue"],
        "used_bands": scaling.selected or [0, 1, 2],
        "units": scaling.dtype,
        "tiled": bool(tile),
        "tile_size": tile,
        "description": f"Labels one tile of at most {tile}×{tile} pixels. Cut a larger image up."
        if tile
        else "Labels a whole image of any size.",
    }
    return {key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()}


def _checksum(proto: onnx.ModelProto) -> str:
    return hashlib.sha256(proto.SerializeToString()).hexdigest()


def _inspect(path: Path) -> Record | None:
    if path.stat().st_size >= 2**31:
        return None
    try:
        proto = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return None
    is_ours = proto.metadata_props and proto.metadata_props.pop().value == _checksum(proto)
    return {} if is_ours else None


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of torchvision's absence."""
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        log.setLevel(level)
