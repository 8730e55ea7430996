import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import pyscene
from tests.data.make import bands, with_masks, write
from tests.scenes import landscapes

QUICK = "--preset", "paper", "--epochs", 3, "--set", "batch_size=4"


def test_fit_then_evaluate(run, tmp_path, export):
    archive = shutil.make_archive("export", "zip", export)
    result = run("fit", archive, "-o", "models/m.safetensors", *QUICK, "--set", "neighbours=7")
    assert (result.status, result.out) == (0, "")
    assert "Using the train split" in result.err
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["m.safetensors"]
    assert pyscene.load("models/m.safetensors").settings.neighbours == 7

    result = run("evaluate", archive, "-m", "models/m.safetensors", "--json")
    scores = json.loads(result.out)
    assert "Using the val split" in result.err
    assert scores["pixel_accuracy"] > 0.8
    assert (list(scores["per_class"]), scores["remembered"]) == (["sky", "ground", "ball"], [])


def test_fit_learns_from_strokes_one_pixel_wide(run, tmp_path, export):
    write(tmp_path / "d", {"classes.txt": "sky\nground\nball"})
    for index, (image, labels) in enumerate(landscapes(12)):
        strokes = np.full(labels.shape, 255, np.uint8)
        strokes[:, [13, 31, 49]] = labels[:, [13, 31, 49]]
        write(tmp_path / "d", {f"images/{index}.png": image, f"masks/{index}.png": strokes})
    assert run("fit", "d", "-o", "m", *QUICK).status == 0
    assert json.loads(run("evaluate", export, "-m", "m", "--json").out)["class_accuracy"] > 0.7


def test_fit_resumes_from_its_checkpoint(run, tmp_path, export, model_file, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pyscene.Model, "save", interrupt)
        assert run("fit", export, "-o", "m", *QUICK).status != 0
    assert "Resuming from m.checkpoint" in run("fit", export, "-o", "m", *QUICK).err
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    image = export / "images/val/12.png"
    results = [pyscene.label(image, model).confidence for model in ("m", model_file)]
    np.testing.assert_array_equal(*results)


def test_evaluate_prints_a_table_and_draws(run, export, model_file):
    pictures = "--confusion", "c.png", "--worst", "w.jpg"
    result = run("evaluate", export, "-m", model_file, "--split", "train", *pictures)
    assert re.search(r"(?s)accuracy +IoU.*ball +[\d.]+% +[\d.]+% +[\d.]+%.*mean IoU", result.out)
    assert "images are in the model's memory" in result.err
    assert min(Image.open("c.png").size + Image.open("w.jpg").size) > 200


def test_add_and_remove(run, tmp_path, model_file):
    ((image, labels),) = landscapes(1, seed=5, ball=(250, 250, 0))
    files = {"images/new.png": image, "masks/new.png": labels.astype(np.uint8)}
    write(tmp_path / "d", files | {"classes.txt": "sky\nground\nsun"})
    before = model_file.read_bytes()
    result = run("add", "d", "--model", model_file, "-o", "m")
    assert (result.status, result.out, model_file.read_bytes()) == (0, "new\n", before)
    assert "New classes: sun" in result.err
    assert "new" in run("info", "-m", "m", "--names").out.splitlines()

    assert run("remove", "new", "train/0", "--model", "m").status == 0
    assert len(pyscene.load("m").fingerprints) == 11


def test_info(run, model_file):
    result = run("info", "-m", model_file)
    assert pyscene.ops.build_info().vector_level in result.out
    assert "sky, ground, ball" in result.out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("label a.jpg -o out -m absent", "absent is neither a model file"),
        ("label a.jpg -o out -m a.jpg", "a.jpg"),
        ("label a.jpg -o a.jpg", "a.jpg: is a file"),
        ("label empty -o out", "holds no pictures"),
        ("label a.jpg -o out -m {model} --device toaster", "toaster"),
        ("check absent", "no such file"),
        ("check a.jpg", "neither a folder nor"),
        ("check empty", "It is empty"),
        ("check {data} --sheet sheet.doc", "must end in .png or .jpg"),
        ("check {data} --classes absent.txt", "absent.txt: cannot be read"),
        ("check {data} --images absent", "no such file"),
        ("fit bad -o m", "2 problems"),
        ("fit {data} -o a.jpg/m", "cannot be written"),
        ("fit {data} -o empty", "is a folder"),
        ("fit {data} -o a.jpg", "is not a model"),
        ("fit {data} -o m --preset best", "no 'best'"),
        ("fit {data} -o m --preset paper --epochs -1", "epochs"),
        ("fit {data} -o m --set k", "NAME=JSON"),
        ("fit {data} -o m --set seed=1", "not a setting"),
        ("fit {data} -o m --set colour=1", "no setting 'colour'"),
        ("add {data} -m outdoor", "never changes in place"),
        ("remove nobody -m {model}", "no image named 'nobody'"),
        ("evaluate {data} -m {model} --split dev", "the splits are train, val"),
        ("evaluate bad -m {model}", "0.png"),
    ],
)
def test_a_mistake_is_one_message(run, tmp_path, export, model_file, command, message):
    write(tmp_path, {"a.jpg": None, "empty/.keep": ""})
    with_masks(tmp_path / "bad", b"junk", bands(0, 1)[:9])
    result = run(*(word.format(data=export, model=model_file) for word in command.split()))
    assert (result.status, result.out, result.err.count("error: ")) == (1, "", 1)
    assert message in result.err
    assert not (tmp_path / "m").exists()
