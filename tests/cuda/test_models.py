"""Fitting and labelling on a GPU, for every preset."""

import numpy as np
import pytest
import torch

import pyscene
from pyscene.training import PRESETS
from tests.scenes import BRIEF, LANDSCAPE, QUICK, landscapes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TEST = landscapes(8, seed=1)


@pytest.mark.parametrize("fitted_on", ["cpu", "cuda"])
@pytest.mark.parametrize("scale", [0, 2])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_model_fitted_on_one_device_labels_alike_on_both(
    preset, scale, fitted_on, tiny, tmp_path
):
    options = (tiny if "dinov2" in preset else QUICK) | {"preset": preset} | BRIEF.get(preset, {})
    model = pyscene.fit(landscapes(12), classes=LANDSCAPE, scale=scale, device=fitted_on, **options)
    model.add(landscapes(1, seed=2), LANDSCAPE)
    model.save(path := tmp_path / "model.safetensors")
    images, truth = (list(part) for part in zip(*TEST, strict=True))
    on_cpu, on_gpu = (pyscene.load(path, device).label(images) for device in ("cpu", "cuda"))
    labels = [np.array([result.labels for result in results]) for results in (on_cpu, on_gpu)]
    assert (labels[0] == labels[1]).mean() >= 0.995
    assert (labels[1] == np.array(truth)).mean() > 0.85
    assert sum(on_gpu[0].explain(30, 30).images.values()) == pytest.approx(1, abs=1e-3)
    assert len(pyscene.suggest(images, path, 2, device="cuda")) == 2


def test_a_batch_on_the_device_is_labelled_without_waiting_for_the_host():
    model = pyscene.load("outdoor", "cuda")
    images = list(torch.randint(256, (8, 3, 256, 256), dtype=torch.uint8, device="cuda"))
    model.label(images)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = model.label(images)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(result.labels.is_cuda for result in results)
