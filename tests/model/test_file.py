import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import pyscene
from pyscene.model import container
from pyscene.model.container import read_tensors, write_tensors
from tests.scenes import landscapes

IMAGE = landscapes(1, seed=1)[0][0]
SAVED = Path(__file__).with_name("saved")


def test_a_saved_model_comes_back_whole(model, tmp_path):
    model.add(landscapes(2, seed=2), ["sky", "grünes Feld", "<b>"])
    model.save(tmp_path / "new" / "a.safetensors")
    loaded = pyscene.load(tmp_path / "new" / "a.safetensors", "cpu")
    for member in ("classes", "colors", "settings", "fingerprints"):
        assert getattr(loaded, member) == getattr(model, member)
    np.testing.assert_array_equal(
        loaded.label(IMAGE).probabilities, model.label(IMAGE).probabilities
    )


def test_label_reads_a_file_again_once_it_has_changed(model, tmp_path):
    model.save(path := tmp_path / "a.safetensors")
    assert len(pyscene.label(IMAGE, path).exemplars) == 5
    model.with_settings(exemplars=2).save(path)
    assert len(pyscene.label(IMAGE, path).exemplars) == 2


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    model.with_settings(exemplars=1).save(path := tmp_path / "a.safetensors")
    old = path.read_bytes()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: data[:-5000] + bytes([data[-5000] ^ 1]) + data[-4999:],
        lambda data: data.replace(b"ground", b"grouse"),
    ],
)
def test_a_damaged_file_is_named(model_file, tmp_path, damage):
    (path := tmp_path / "hurt.safetensors").write_bytes(damage(model_file.read_bytes()))
    with pytest.raises(pyscene.InputError, match=r"hurt\.safetensors is damaged"):
        pyscene.load(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors, header: tensors["memory.labels"].fill_(3),
        lambda tensors, header: tensors["memory.counts"].add_(1),
        lambda tensors, header: tensors.pop("encoder.metric.projection.weight"),
        lambda tensors, header: header["classes"].pop(),
        lambda tensors, header: header["settings"].update(short_side=10**6),
        lambda tensors, header: header["settings"].update(network="os.system"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(model_file, tmp_path, change):
    tensors, header = read_tensors(model_file)
    change(tensors, header := json.loads(header))
    write_tensors(tmp_path / "a", tensors, json.dumps(header))
    with pytest.raises(pyscene.InputError, match="do not fit together"):
        pyscene.load(tmp_path / "a")


def test_other_files_are_told_apart(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        write_tensors(tmp_path / "newer", {}, "")
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "foreign")
    torch.save({"a": torch.zeros(1)}, tmp_path / "pickle")
    for name, message in [("newer", "Upgrade"), ("foreign", "not a pyscene"), ("pickle", "not a")]:
        with pytest.raises(pyscene.InputError, match=message):
            pyscene.load(tmp_path / name)


@pytest.mark.parametrize(
    "name", ["v1-patch", "v1-context", "v2-tiled", "v2-pretrained", "v3-pretrained", "v4-decoder"]
)
def test_files_of_every_format_version_still_give_their_results(name, monkeypatch, tmp_path):
    """Never write these files again: they stand for the ones that users have."""
    monkeypatch.setenv("PYSCENE_BACKBONE", str(SAVED / "backbone"))
    model = pyscene.load(SAVED / f"{name}.safetensors", "cpu")
    expected = np.load(SAVED / f"{name}.npz")
    assert (model.classes, len(model.fingerprints)) == (("sky", "ground", "ball", "sun"), 7)
    probabilities = model.label(expected["image"]).probabilities[:, 4::8, 4::8]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=0.02)
    model.save(tmp_path / "again")
    assert pyscene.load(tmp_path / "again").digest == model.digest


def test_a_model_is_never_saved_over_a_file_of_another_kind(model, tmp_path):
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "theirs.safetensors")
    (tmp_path / "notes").write_text("mine")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(pyscene.InputError, match="name another file"):
            model.save(path)
        assert path.read_bytes() == before


def test_an_old_files_backbone_path_is_used_and_not_saved_again(tmp_path):
    tensors, text = read_tensors(SAVED / "v3-pretrained.safetensors")
    header = json.loads(text)
    header["settings"]["architecture"]["backbone"] = str(SAVED / "backbone")
    write_tensors(tmp_path / "old", tensors, json.dumps(header))
    pyscene.load(tmp_path / "old").save(tmp_path / "new")
    assert bytes(SAVED) not in (tmp_path / "new").read_bytes()
    assert len(pyscene.load(tmp_path / "new").classes) == 4


@pytest.mark.parametrize("fixture", ["model", "pretrained"])
def test_a_model_that_has_labelled_can_be_pickled(fixture, request):
    model = request.getfixturevalue(fixture)
    expected = model.label(IMAGE).confidence
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).label(IMAGE).confidence, expected
    )
