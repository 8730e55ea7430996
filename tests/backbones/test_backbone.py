import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import pyscene
from pyscene.backbones import Backbone
from tests.scenes import LANDSCAPE, landscapes, save_backbone

IMAGE = landscapes(1)[0][0]


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters"])
def test_the_features_are_those_of_transformers(kind, precision, tmp_path, monkeypatch):
    monkeypatch.setattr("pyscene.backbones.backbone.fast_type", lambda device: precision)
    monkeypatch.setattr("pyscene.backbones.backbone.QUERIES_AT_ONCE", 5)
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        patch_size=14,
        initializer_range=0.2,
    )
    (network := getattr(transformers, f"{kind}Model")(config).eval()).save_pretrained(tmp_path)
    images = torch.randint(256, (2, 3, 42, 56), dtype=torch.uint8)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = network((images / 255 - mean) / deviation).last_hidden_state[:, -12:]
    found = Backbone(str(tmp_path))(images, [1, 2])
    assert found.shape == (2, 3, 4, 2, 32)
    error = (found[..., 1, :].flatten(1, 2) - expected).norm() / expected.norm()
    assert error < (1e-5 if precision == torch.float32 else 0.05)


def test_a_model_holds_no_backbone_and_checks_the_one_it_finds(tiny, tmp_path, monkeypatch):
    folder, path = save_backbone(tmp_path / "backbone"), tmp_path / "model.safetensors"
    monkeypatch.chdir(tmp_path)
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


def test_what_is_no_dinov2_is_refused(tmp_path):
    transformers.ViTConfig().save_pretrained(tmp_path / "vit")
    weights = save_backbone(tmp_path / "part") / "model.safetensors"
    safetensors.torch.save_file(
        dict(list(safetensors.torch.load_file(weights).items())[3:]), weights
    )
    (save_backbone(tmp_path / "cut") / "model.safetensors").write_bytes(b"short")
    for name in ("vit", "part", "cut"):
        with pytest.raises(pyscene.InputError, match="cannot be the backbone"):
            Backbone(str(tmp_path / name))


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
