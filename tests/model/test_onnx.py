"""ONNX Runtime, which shares no code with us, runs each export."""

import dataclasses
import json
import logging
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import skimage.data
import torch
from PIL import Image

import pyscene
from pyscene import ops
from pyscene.cli.export import export
from pyscene.inference import onnx_forms
from pyscene.model.resize import resize_image
from tests.scenes import LANDSCAPE, landscapes

SIZES = [(256, 256), (340, 256), (255, 192), (133, 301), (1000, 700), (300, 20), (1, 1)]
"""The second and the third lie halfway between two grids of cells."""


class Runtime:
    def __init__(self, path):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        facts = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(facts[key]) for key in facts.keys() - {"checksum"}}

    def agreed_labels(self, model, image):
        planes = image.astype(np.float32).transpose(2, 0, 1)[None]
        (labels,), (confidence,) = self.session.run(None, {"image": planes})
        result = model.label(image)
        assert labels.shape == image.shape[:2]
        assert (labels == result.labels).mean() >= 0.99
        assert np.abs(confidence - result.confidence).mean() < 0.01
        return labels


def photos(sizes):
    return [np.array(Image.fromarray(skimage.data.rocket()).resize(size)) for size in sizes]


@pytest.fixture(scope="module", autouse=True)
def no_trace_log():
    """torch prints every graph if this logger has a handler, which pytest gives it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch._logging._internal.trace_log", logging.Logger("unheard"))
        yield


@pytest.fixture(scope="module")
def outdoor_file(tmp_path_factory):
    export("outdoor", path := tmp_path_factory.mktemp("onnx") / "outdoor.onnx")
    return path


def test_outdoor_gives_our_labels_at_any_size(outdoor_file):
    model, runtime = pyscene.load("outdoor", "cpu"), Runtime(outdoor_file)
    for image in photos(SIZES):
        runtime.agreed_labels(model, image)
    runtime.agreed_labels(model, photos(SIZES)[0] // 128)  # dark, and not from 0 to 1


def test_the_file_is_standard_onnx_and_describes_itself(outdoor_file):
    onnx.checker.check_model(outdoor_file, full_check=True)
    assert {node.domain for node in onnx.load(outdoor_file).graph.node} == {""}
    assert os.fsencode(Path(pyscene.__file__).parent) not in outdoor_file.read_bytes()
    assert list(outdoor_file.parent.iterdir()) == [outdoor_file]
    model, runtime = pyscene.load("outdoor", "cpu"), Runtime(outdoor_file)
    ends = *runtime.session.get_inputs(), *runtime.session.get_outputs()
    assert [(end.name, end.type, end.shape) for end in ends] == [
        ("image", "tensor(float)", [1, 3, "height", "width"]),
        ("labels", "tensor(int32)", [1, "height", "width"]),
        ("confidence", "tensor(float)", [1, "height", "width"]),
    ]
    assert runtime.metadata["classes"] == list(model.classes)
    assert runtime.metadata["colors"] == list(map(list, model.colors))
    assert runtime.metadata["tiled"] is False


@pytest.mark.skipif("PYSCENE_DATA" not in os.environ, reason="slow; runs with the real data")
def test_outdoor_dinov2_gives_our_labels(dinov2, tmp_path):
    model = pyscene.load("outdoor-dinov2", "cpu")
    model.export(tmp_path / "model.onnx")
    runtime = Runtime(tmp_path / "model.onnx")
    for image in photos(SIZES[:5]):
        runtime.agreed_labels(model, image)


def reflectances(count, seed, size=(64, 64), kite=False):
    """Five bands, of which the last tells the classes apart. A kite shows in the second."""
    rng, pairs = np.random.default_rng(seed), []
    for _, labels in landscapes(count, seed):
        labels = np.array(Image.fromarray(labels.astype(np.uint8)).resize(size, Image.NEAREST))
        values = rng.normal(500, 30, (*labels.shape, 5))
        values[..., 4] += 400.0 * labels - 400
        if kite:
            labels[4:24, 4:28], values[4:24, 4:28, 1] = 3, 900
        pairs.append((values.astype(np.int16), labels))
    return pairs


@pytest.mark.parametrize(("scale", "decoder_steps"), [(0, 300), (1.75, 0)], ids=["decoder", "tile"])
def test_bands_and_an_added_class_count(tiny, scale, decoder_steps, tmp_path):
    options = tiny | {"short_side": 224, "decoder_steps": decoder_steps, "scale": scale}
    model = pyscene.fit(
        reflectances(4, 0), classes=LANDSCAPE, bands=[4, 1, 0, 3], device="cpu", **options
    ).with_settings(decode=bool(decoder_steps), spread=0.5, vote_weight=0.5, edges=4)
    settings = dataclasses.replace(model.settings, decoder_weight=0.7)
    model = pyscene.Model(dataclasses.replace(model.state, settings=settings), "cpu")
    model.add(reflectances(1, 1, kite=True), [*LANDSCAPE, "Drachen ä"])
    model.export(tmp_path / "model.onnx")
    runtime = Runtime(tmp_path / "model.onnx")
    for size in (64, 64), (128, 128), (101, 75), (45, 120):
        ((image, truth),) = reflectances(1, 2, size, kite=True)
        labels = runtime.agreed_labels(model, image)
        assert size != (64, 64) or (labels[truth == 3] == 3).mean() > 0.5
    image = image.astype(np.float32)
    image[:9], image[20:30, :, 0] = np.nan, np.nan
    assert (runtime.agreed_labels(model, image)[:9] == -1).all()
    runtime.agreed_labels(model, image[-3:, :5])

    facts = runtime.metadata
    assert (facts["classes"][3], facts["units"]) == ("Drachen ä", "int16")
    assert (len(facts["bands"]), facts["used_bands"]) == (5, [4, 1, 0, 3])
    assert (facts["tiled"], facts["tile_size"]) == ((True, 128) if scale else (False, None))


@pytest.mark.parametrize("k", [3, 40])
def test_the_vote_in_plain_operators_is_the_kernels(k, monkeypatch):
    monkeypatch.setattr(onnx_forms, "CANDIDATES_AT_ONCE", 7)
    generator = torch.Generator().manual_seed(0)
    queries, keys = (torch.rand(*shape, 8, generator=generator) for shape in [(1, 20), (100,)])
    index, labels = ops.Index(keys), torch.arange(100) % 4
    options = {"query_heights": queries[..., 0], "key_heights": keys[:, 0], "max_candidates": 30}
    options["ranges"] = torch.tensor([[[5, 5], [80, 100], [7, 7], [3, 4], [10, 14], [0, 0]]])
    with onnx_forms.PlainOperators():
        plain = index.belief(queries, labels, 4, k=k, **options)
    torch.testing.assert_close(plain, index.belief(queries, labels, 4, k=k, **options))


def test_bytes_are_resized_exactly_as_by_torch(tmp_path):
    class Sizes(torch.nn.Module):
        def forward(self, images):
            sizes = (48, 64), (25, 34), (7, 200), (130, 2)
            return [
                resize_image(images, s, mode) for s in sizes for mode in ("bilinear", "bicubic")
            ]

    images = torch.randint(256, (1, 4, 48, 90), generator=torch.Generator().manual_seed(0)).byte()
    options = {"custom_translation_table": onnx_forms.TRANSLATIONS, "opset_version": 18}
    torch.onnx.export(Sizes().eval(), (images,), path := tmp_path / "sizes.onnx", **options)
    found = Runtime(path).session.run(None, {"images": images.numpy()})
    for one, expected in zip(found, Sizes()(images), strict=True):
        np.testing.assert_array_equal(one, expected)


def test_only_an_unchanged_export_is_replaced(outdoor_file, model, tmp_path):
    edited, path = onnx.load(outdoor_file), tmp_path / "model.onnx"
    edited.graph.input[0].doc_string = "mine"
    for content in b"notes", edited.SerializeToString():
        path.write_bytes(content)
        with pytest.raises(pyscene.InputError, match="is kept"):
            model.export(path)
        assert path.read_bytes() == content
    path.write_bytes(outdoor_file.read_bytes())
    model.export(path)
    assert Runtime(path).metadata["classes"] == LANDSCAPE


def test_a_missing_extra_is_named(model, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "pyscene.inference.onnx_file", raising=False)
    with pytest.raises(pyscene.InputError, match=r"\[onnx\]"):
        model.export(tmp_path / "model.onnx")
