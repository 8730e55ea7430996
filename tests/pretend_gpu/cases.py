"""The Python layer on "cuda". test_pretend_gpu.py runs these, and so can a real GPU."""

import copy
import pickle
from collections import defaultdict
from contextlib import closing, contextmanager

import numpy as np
import pytest
import torch

import pyscene
from pyscene import ops
from pyscene.annotate import Session
from pyscene.cli import app
from pyscene.model import bank
from pyscene.ops import selftest
from pyscene.training import PRESETS, trainer
from pyscene.training.optimizer import Optimizer
from tests.annotate.painting import (
    add_classes,
    edit,
    finish_work,
    ids,
    scene,
    scribble,
    write_scenes,
)
from tests.model.test_bands import scenes
from tests.scenes import BRIEF, LANDSCAPE, QUICK, landscapes

ONCE = {"epochs": 1, "metric_epochs": 1}
IMAGES = [image for image, _ in landscapes(3, seed=1)]
SUNS, WITH_SUN = landscapes(1, seed=3, ball=(250, 230, 20)), ["sky", "ground", "sun"]


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    """Each step of training runs the same lines."""
    monkeypatch.setattr(trainer, "MIN_STEPS", 2)
    monkeypatch.setattr("pyscene.training.pretrained.decoder.BATCH", 2)
    monkeypatch.setattr("pyscene.training.pretrained.decoder.CROP_CELLS", defaultdict(lambda: 2))
    monkeypatch.setattr("pyscene.training.pretrained.decoding.WEIGHTS", {0.5: 0})  # keeps it


@contextmanager
def no_waiting():
    """A GPU that waits for the host stands idle."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def use(model, images, added, classes, folder):
    """All that a user does with a model, which must then label as it does on the CPU."""
    assert model.device.type == "cuda"
    names = model.add(added, classes)
    model.save(path := folder / "model.safetensors")
    on_cpu = pyscene.load(path, "cpu").label(images)
    planes = torch.tensor(images[0]).permute(2, 0, 1).cuda()
    result, *others = model.label([planes, model.features(images[1]), *images[2:]])
    assert result.labels.is_cuda
    labels = [result.labels.cpu().numpy(), *(other.labels for other in others)]
    assert np.mean(np.array(labels) == [other.labels for other in on_cpu]) > 0.97

    for belief in result.probabilities, result.local_belief, result.global_belief:
        assert belief.sum(dim=0).cpu().numpy() == pytest.approx(1, abs=1e-2)
    assert set(result.exemplars) <= set(model.fingerprints)
    assert result.familiar in (True, False)
    assert sum(region["area"] for region in result.objects()) == labels[0].size
    assert sum((why := result.explain(30, 30)).images.values()) == pytest.approx(1, abs=1e-3)
    assert why.draw().width
    assert result.overlay().width
    result.save(folder / "labels.png")
    probabilities, _ = model.segmenter()(planes[None].float())
    assert (probabilities[0].argmax(dim=0) == result.labels).float().mean() > 0.9
    if not model.tiled and not model.bands:
        with no_waiting():
            assert model.label([planes, planes])[1].labels.is_cuda
    assert len(pyscene.suggest(images, model, 2)) == 2
    if model.tiled:
        strips = model.label_strips(lambda top, end: images[2][top:end], images[2].shape[:2])
        assert (np.vstack([strip[1] for strip in strips]) == labels[2]).mean() > 0.99
    assert pickle.loads(pickle.dumps(model)).digest == model.digest
    model.remove(names)
    assert not set(names) & set(model.fingerprints)


@pytest.mark.parametrize("scale", [0, 1], ids=["whole", "tiles"])
@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset(preset, scale, tiny, tmp_path):
    options = tiny | {"epochs": 2, "metric_steps": 2} if "dinov2" in preset else QUICK | ONCE
    options = options | {"preset": preset, "short_side": 84 if "dinov2" in preset else 64}
    options |= BRIEF.get(preset, {}) | ({"epoch_patches": 40} if preset in BRIEF else {})
    model = pyscene.fit(landscapes(4), classes=LANDSCAPE, scale=scale, device="cuda", **options)
    use(model, IMAGES, SUNS, WITH_SUN, tmp_path)
    if "context" in preset:
        assert model.context_maps(IMAGES[0]).shape == (4, 64, 64)


@pytest.mark.parametrize(("labels", "scale"), [("masks", 0), ("masks", 1.75), ("strokes", 0)])
def test_a_decoder_and_its_corrections(labels, scale, tiny, tmp_path):
    drawn = np.arange(64) % 12 == 1 if labels == "strokes" else True
    pairs = [(image, np.where(drawn, mask, -1)) for image, mask in landscapes(4)]
    options = tiny | {"short_side": 84, "decoder_steps": 2, "views": 2, "scale": scale}
    model = pyscene.fit(pairs, classes=LANDSCAPE, device="cuda", **options)
    assert model.settings.decode
    use(model, IMAGES, SUNS, WITH_SUN, tmp_path)


@pytest.mark.parametrize("pretrained", [True, False])
def test_spectral_bands(pretrained, tiny, tmp_path):
    options = tiny | {"short_side": 84, "decoder_steps": 2} if pretrained else QUICK | ONCE
    model = pyscene.fit(scenes(4, 5, 4, "reflectance"), classes=LANDSCAPE, device="cuda", **options)
    added = scenes(3, 5, 4, "reflectance", seed=1)
    images = [image for image, _ in added]
    use(model, images, scenes(1, 5, 4, "reflectance", seed=2), LANDSCAPE, tmp_path)
    holed = torch.tensor(images[0]).permute(2, 0, 1).float().cuda()
    holed[:, :9] = torch.nan
    assert (model.label(holed).labels[:9] == -1).all()


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_fit_is_resumed(pretrained, tiny, tmp_path, monkeypatch):
    options = tiny | {"short_side": 84, "decoder_steps": 200} if pretrained else QUICK
    options = options | {"classes": LANDSCAPE, "device": "cuda", "checkpoint": tmp_path / "fit"}
    step, steps = Optimizer.step, []

    def interrupted(optimizer, *arguments):
        steps.extend([None] * (optimizer.config.optimizer == "muon"))
        if len(steps) == 2:
            raise KeyboardInterrupt
        step(optimizer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "step", interrupted)
        patch.setattr(trainer, "CHECKPOINT_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            pyscene.fit(landscapes(4), **options)
    assert pyscene.fit(landscapes(4), **options).label(IMAGES[0]).labels.shape == (64, 64)


def test_the_operators_pass_their_check():
    assert {problem for _, problem in selftest.check(torch.device("cuda", 0))} == {None}


def test_an_index():
    keys = torch.rand(300, 8, generator=torch.Generator().manual_seed(0))
    index = ops.Index(keys[:10].cuda())
    twin = copy.copy(index)
    index.add(keys[10:].cuda())
    for one in index, pickle.loads(pickle.dumps(index)):
        assert one.search(keys.cuda(), 1)[1][:, 0].tolist() == list(range(300))
    assert twin.belief(keys.cuda(), torch.ones(10, dtype=int).cuda(), 2).argmax(dim=1).all()
    with pytest.raises(ValueError, match="on cuda"):
        index.add(keys)


@pytest.mark.parametrize("with_model", [False, True])
def test_the_annotation_page(with_model, tiny, pretrained_file, tmp_path, monkeypatch):
    monkeypatch.setattr("pyscene.annotate.trials.Trials.favour_fit", True)
    photos = write_scenes(tmp_path / "photos", ["a.png", "b.png", "c.png"])
    model = pretrained_file if with_model else None
    session = Session(photos, tmp_path / "masks", model, device="cuda", background=False, **tiny)
    with closing(session):
        add_classes(session, [] if with_model else LANDSCAPE)
        scribble(session)
        edit(session, "fill", 0, 0, 10, 10)
        edit(session, "accept", 0)
        finish_work(session)
        assert (session.overlay(1).labels == scene(1)[1]).mean() > 0.95
        session._live.teach(pyscene.load(pretrained_file, "cuda"), [0, 1, 2])
        finish_work(session)
        assert (session.overlay(1).labels == scene(1)[1]).mean() > 0.95
        assert session.explain(1, 10, 10)["model"]


def test_a_model_crosses_devices(pretrained_file, tmp_path):
    on_cpu, on_gpu = (pyscene.load(pretrained_file, device) for device in ("cpu", "cuda"))
    expected, planes = on_cpu.label(IMAGES[0]).labels, torch.tensor(IMAGES[0]).permute(2, 0, 1)
    found = [
        on_cpu.label(planes.cuda()).labels,
        on_cpu.label(planes.cuda(), "cpu").labels,
        on_gpu.label(planes).labels,
        on_gpu.label(on_cpu.features(IMAGES[0])).labels,
        on_cpu.label(on_gpu.features(IMAGES[0])).labels,
        on_cpu.segmenter().cuda()(planes[None].cuda())[0][0].argmax(dim=0),
        on_gpu.segmenter().cpu()(planes[None])[0][0].argmax(dim=0),
    ]
    assert all((torch.as_tensor(one).cpu().numpy() == expected).mean() > 0.99 for one in found)
    assert pyscene.evaluate(on_gpu, landscapes(2, seed=1)).mean_iou > 0.8

    photos = write_scenes(tmp_path / "photos", ["a.png", "b.png", "c.png"])
    arguments = ["label", photos, "-o", tmp_path / "out", "-m", pretrained_file, "--device", "cuda"]
    app([*map(str, arguments), "--objects", "--confidence", "--overlay"], standalone_mode=False)
    assert (ids(tmp_path / "out/a.png") == on_cpu.label(photos / "a.png").labels).mean() > 0.99


def test_a_planted_mismatch_is_caught(monkeypatch):
    model = pyscene.load("outdoor", "cuda")
    assert model.label(IMAGES[0]).labels.shape == (64, 64)
    heights = bank._heights
    monkeypatch.setattr(bank, "_heights", lambda *sizes: heights(*sizes).cpu())
    with pytest.raises((RuntimeError, ValueError), match="device"):
        model.label(IMAGES[0])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda cpu, gpu: cpu + gpu,
        lambda cpu, gpu: torch.cat([cpu, gpu]),
        lambda cpu, gpu: cpu[gpu.long()],
        lambda cpu, gpu: cpu.index_put_((gpu.long(),), cpu),
        lambda cpu, gpu: gpu.gather(0, cpu.long()),
        lambda cpu, gpu: gpu.numpy(),
        no_waiting()(lambda cpu, gpu: gpu[gpu > 0]),
        no_waiting()(lambda cpu, gpu: cpu.cuda()),
        lambda cpu, gpu: gpu.long() @ gpu.long(),
        lambda cpu, gpu: gpu.normal_(generator=torch.Generator()),
    ],
)
def test_what_cuda_refuses_is_refused(mistake):
    with pytest.raises((RuntimeError, TypeError), match="(?i)device|cuda"):
        mistake(torch.zeros(2, 2), torch.zeros(2, 2, device="cuda"))
