import copy
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers

import pyscene
from pyscene.backbones import PretrainedBackbone, hub
from pyscene.devices import has_integer_products
from tests.scenes import LANDSCAPE, landscapes, save_backbone

IMAGE = landscapes(1)[0][0]


VIT = {
    "hidden_size": 32,
    "num_hidden_layers": 12,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
KINDS = {
    "Dinov2": VIT | {"patch_size": 14},
    "Dinov2WithRegisters": VIT | {"patch_size": 14},
    "DINOv3ViT": VIT | {"patch_size": 16, "num_register_tokens": 4, "intermediate_size": 64},
    "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]},
    "ConvNext": {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]},
}


WIDE = {"hidden_size": 128, "initializer_range": 0.05, "image_size": 70}  # as our kernels need
CPU = torch.device("cpu")


def save_network(kind, folder, **changes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(**KINDS[kind] | changes)
    network = getattr(transformers, f"{kind}Model")(config).eval().requires_grad_(False)
    for name, weights in network.named_parameters():
        if (
            weights.dim() == 1 or "token" in name
        ):  # or one that is applied twice, or left out, would not show
            weights.add_(0.1 * torch.randn_like(weights))
    network.save_pretrained(folder)
    return network


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters", "DINOv3ViT", "ResNet"])
def test_each_layer_is_that_of_transformers(kind, precision, tmp_path, monkeypatch):
    monkeypatch.setattr("pyscene.backbones.pretrained.fast_type", lambda device: precision)
    monkeypatch.setattr("pyscene.backbones.pretrained.QUERIES_AT_ONCE", 5)
    network = save_network(kind, tmp_path)
    backbone = PretrainedBackbone.named(str(tmp_path)).on(torch.device("cpu"))
    images = torch.randint(256, (2, 3, 4 * backbone.cell, 6 * backbone.cell), dtype=torch.uint8)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    output = network((images / 255 - mean) / deviation, output_hidden_states=True)
    if kind == "ResNet":
        assert (backbone.strides, backbone.cell, backbone.multiple) == ([4, 8, 16, 32], 16, 32)
        *fine, coarse = output.hidden_states[1:]
        maps = [F.adaptive_avg_pool2d(one, (4, 6)) for one in fine]
        maps.append(F.interpolate(coarse, (4, 6), mode="bilinear"))
        expected = [F.layer_norm(one.flatten(2).mT, one.shape[1:2]) for one in maps]
    else:
        expected = [F.layer_norm(output.hidden_states[layer], [32]) for layer in (3, 8, 10)]
        expected = [tokens[:, -24:] for tokens in (*expected, output.last_hidden_state)]
    for found, wanted in zip(backbone(images).split(backbone.channels, 1), expected, strict=True):
        error = (found.flatten(2).mT - wanted).norm() / wanted.norm()
        assert error < (1e-4 if precision == torch.float32 else 0.15)


@pytest.fixture
def quantised(monkeypatch):
    monkeypatch.setattr("pyscene.backbones.pretrained.has_integer_products", lambda device: True)


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.usefixtures("quantised")
@pytest.mark.parametrize("depths", [(), (1 / 2, 0, 1 / 4, 1 / 2)])
@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters"])
def test_the_quantised_dinov2_is_close_to_that_of_transformers(kind, depths, tmp_path):
    network = save_network(kind, tmp_path, **WIDE)
    plain = PretrainedBackbone.named(str(tmp_path), depths)
    assert plain.source["weights"] == hub.fingerprint_weights(network)
    for size in [(14, 14), (70, 70), (42, 154)]:
        images = noise(2, 5, *size)
        found, expected = plain.on(CPU)(images), plain(images)
        assert 1e-4 < ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.04
        assert torch.equal(plain.on(CPU)(images[1:]), found[1:])
    for other in (copy.deepcopy(plain.on(CPU)), pickle.loads(pickle.dumps(plain.on(CPU)))):
        assert torch.equal(other(images), found)
    assert plain.on(CPU)._network is None
    assert torch.equal(pickle.loads(pickle.dumps(plain))(images), expected)


@pytest.mark.usefixtures("quantised")
@pytest.mark.parametrize(
    "change",
    [
        {"use_swiglu_ffn": True},
        {"hidden_act": "relu"},
        {"qkv_bias": False},
        {"num_attention_heads": 4},
    ],
    ids=str,
)
def test_a_dinov2_that_our_kernels_do_not_run_is_left_to_transformers(
    change, tmp_path, monkeypatch
):
    monkeypatch.setattr("pyscene.backbones.pretrained.fast_type", lambda device: torch.float32)
    save_network("Dinov2", tmp_path, **WIDE | change)
    plain, images = PretrainedBackbone.named(str(tmp_path)), noise(1, 3, 28, 42)
    assert torch.equal(plain.on(CPU)(images), plain(images))


@pytest.mark.parametrize("kind", ["Dinov2WithRegisters", "DINOv3ViT"])
def test_no_layer_runs_after_the_last_that_is_read(kind, tmp_path):
    save_network(kind, tmp_path)
    short, whole = (PretrainedBackbone.named(str(tmp_path), d) for d in ([1 / 2], [1 / 2, 1]))
    images = noise(1, 3, 2 * short.cell, 3 * short.cell)
    assert torch.equal(short(images), whole(images)[:, :32])
    assert len(list(short.network.parameters())) < 0.6 * len(list(whole.network.parameters()))


def test_weights_that_change_before_transformers_loads_them_are_refused(tmp_path):
    save_network("Dinov2", tmp_path, **WIDE)
    backbone = PretrainedBackbone.named(str(tmp_path))
    save_network("Dinov2", tmp_path, **WIDE | {"initializer_range": 0.1})
    with pytest.raises(pyscene.InputError, match="have changed"):
        backbone(noise(1, 3, 14, 14))


@pytest.mark.usefixtures("dinov2")
@pytest.mark.skipif(not has_integer_products(CPU), reason="needs AVX2")
def test_the_default_backbone_is_close_to_float32_and_needs_no_transformers():
    program = """if True:
        import sys, numpy, pyscene
        pyscene.load("outdoor-dinov2", device="cpu").label(numpy.zeros((8, 8)))
        assert "transformers" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    plain = PretrainedBackbone.named(hub.DEFAULT_BACKBONE)
    images = F.interpolate(torch.tensor(np.array(IMAGE)).permute(2, 0, 1)[None], (224, 224))
    assert F.cosine_similarity(plain.on(CPU)(images).float(), plain(images)).mean() > 0.995


@pytest.mark.parametrize("scale", [0, 2])
@pytest.mark.parametrize("kind", ["DINOv3ViT", "ResNet", "ConvNext"])
def test_other_backbones_fit_label_and_load(kind, scale, tiny, tmp_path):
    save_network(kind, tmp_path)
    options = tiny | {"backbone": tmp_path, "views": 2, "short_side": 128, "scale": scale}
    pyscene.fit(landscapes(3), classes=LANDSCAPE, **options).save(tmp_path / "mine")
    assert pyscene.evaluate(tmp_path / "mine", landscapes(2, seed=1)).pixel_accuracy > 0.8


def test_a_model_holds_no_backbone_and_checks_the_one_it_finds(tiny, tmp_path, monkeypatch):
    folder, path = save_backbone(tmp_path / "backbone"), tmp_path / "model.safetensors"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSCENE_CACHE", str(tmp_path / "cache"))
    model = pyscene.fit(landscapes(1), classes=LANDSCAPE, **tiny | {"backbone": "backbone"})
    model.save(path)
    stored = {name.split(".")[1] for name in safetensors.torch.load_file(path) if "encoder" in name}
    assert stored == {"head", "metric", "mean", "gain"}

    monkeypatch.chdir(folder)
    assert pyscene.load(path).digest == model.digest
    moved = shutil.copytree(folder, tmp_path / "moved")
    save_backbone(folder, seed=1)
    with pytest.raises(pyscene.InputError, match="not those that this model was fitted on"):
        pyscene.load(path)
    monkeypatch.setenv("PYSCENE_BACKBONE", str(moved))
    np.testing.assert_array_equal(
        pyscene.load(path).label(IMAGE).confidence, model.label(IMAGE).confidence
    )


def test_what_is_no_backbone_is_refused(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path / "vit")
    weights = save_backbone(tmp_path / "part") / "model.safetensors"
    safetensors.torch.save_file(
        dict(list(safetensors.torch.load_file(weights).items())[3:]), weights
    )
    (save_backbone(tmp_path / "cut") / "model.safetensors").write_bytes(b"short")
    for name in ("vit", "part", "cut"):
        with pytest.raises(pyscene.InputError, match="cannot be the backbone"):
            PretrainedBackbone.named(str(tmp_path / name))


def test_transformers_is_imported_late_and_without_a_copy_the_error_says_what_to_do(tmp_path):
    program = """if True:
        import sys, numpy, pyscene
        pyscene.label(numpy.zeros((8, 8))), pyscene.fit
        assert "transformers" not in sys.modules
        try:
            pyscene.load("outdoor-dinov2")
        except pyscene.InputError as error:
            print(error)
    """
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "PYSCENE_BACKBONE": ""}
    message = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | offline, text=True
    )
    assert "hf download facebook/dinov2-with-registers-small" in message


def test_a_shared_model_holds_no_local_path(pretrained_file, tiny, tmp_path, monkeypatch):
    assert os.fsencode(os.path.dirname(tiny["backbone"])) not in pretrained_file.read_bytes()  # noqa: PTH120
    monkeypatch.setenv("PYSCENE_CACHE", str(tmp_path))  # as on another machine
    with pytest.raises(pyscene.InputError, match="Set PYSCENE_BACKBONE"):
        pyscene.load(pretrained_file)
    monkeypatch.setenv("PYSCENE_BACKBONE", tiny["backbone"])
    assert pyscene.load(pretrained_file).classes == tuple(LANDSCAPE)


@pytest.mark.usefixtures("dinov2")
def test_the_hub_is_asked_for_the_revision_that_a_model_was_fitted_on(monkeypatch):
    asked, load = [], transformers.AutoConfig.from_pretrained
    monkeypatch.setattr(
        transformers.AutoConfig,
        "from_pretrained",
        lambda name, **options: asked.append(options["revision"]) or load(name, **options),
    )
    architecture = pyscene.load("outdoor-dinov2").settings.architecture
    backbone = PretrainedBackbone.named(architecture["backbone"])
    source, _ = backbone.source, backbone.network
    revision, weights = hub.PINNED[architecture["backbone"]]
    assert set(asked) == {revision} == {architecture["revision"], source["revision"]}
    assert source["weights"] == weights
