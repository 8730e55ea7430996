import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import pyscene
from tests.batch.runs import contents, rows
from tests.data.make import named, photo, write
from tests.export.fixed import fixed_model
from tests.scenes import landscapes


def listing(folder):
    """The files in a folder, but for its tables."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".csv")
    return sorted(str(path.relative_to(folder)) for path in files)


def test_masks_and_overlays_mirror_the_input(run, tmp_path, model_file):
    write(tmp_path, dict.fromkeys(["in/a.jpg", "in/a.png", "in/deep/b.c.JPG", "single.png"]))
    write(tmp_path, {"in/notes.txt": "x", "in/._a.jpg": "x"})
    result = run("label", "in", "single.png", "-o", "out", "--model", model_file, "--overlay")
    assert (result.status, result.out) == (0, "")
    names = ["a.jpg", "a.png", "deep/b.c", "single"]
    assert listing(tmp_path / "out") == [n + end for n in names for end in (".overlay.jpg", ".png")]
    expected = pyscene.label("single.png", model_file).labels
    np.testing.assert_array_equal(Image.open("out/single.png"), expected)


@pytest.mark.parametrize("size", [(1, 1), (33, 47), (50, 500)])
def test_labels_have_the_upright_size(run, tmp_path, model_file, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(photo(0, *size))).save("a.jpg", exif=exif)
    assert run("label", "a.jpg", "-o", "out", "-m", model_file, "--overlay").status == 0
    assert np.asarray(Image.open("out/a.png")).shape == size


def test_bad_files_are_named_and_the_rest_are_done(run, tmp_path, model_file):
    write(tmp_path, {"in/a.jpg": None, "in/[red]b.jpg": "junk", "in/c.jpg": None})
    result = run("label", "in", "absent.jpg", "-o", "out", "-m", model_file)
    assert (result.status, listing(tmp_path / "out")) == (1, ["a.png", "c.png"])
    assert "[red]b.jpg: is not a readable image" in result.err
    assert "absent.jpg: no such file" in result.err
    assert "Labelled 2 images into out; 2 failed." in result.err


@pytest.mark.parametrize("output", ["in", "link"])
def test_an_input_is_never_overwritten(run, tmp_path, model_file, output):
    write(tmp_path, {"in/b.jpg": None})
    pyscene.label(photo(), model_file).save("in/a.png")  # even one that pyscene wrote
    (tmp_path / "link").symlink_to("in")
    before = (tmp_path / "in/a.png").read_bytes()
    result = run("label", "in", "-o", output, "-m", model_file)
    assert (result.status, (tmp_path / "in/a.png").read_bytes()) == (1, before)
    assert "a.png: is an input" in result.err
    assert (tmp_path / "in/b.png").exists()


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("cvat", "out/cvat.zip"),
        *((kind, "out") for kind in ("png", "coco", "labelme", "yolo", "geojson")),
    ],
)
def test_each_format_reads_back_as_the_model_labelled(run, export, model_file, kind, path):
    images = export / "images/val"
    assert run("label", images, "-o", "out", "-m", model_file, "--format", kind).status == 0
    data = pyscene.open_dataset(path, images=images)
    assert data.names == ("12", "13", "14")
    for index, sample in enumerate(data):
        result = pyscene.label(sample.image, model_file)
        np.testing.assert_array_equal(named(data, index), np.array(result.classes)[result.labels])


def test_a_run_that_labels_nothing_keeps_the_earlier_export(run, tmp_path, model_file):
    write(tmp_path, {"a.jpg": None, "b.jpg": "junk"})
    arguments = "-o", "out", "-m", model_file, "--format", "cvat"
    run("label", "a.jpg", *arguments)
    before = (tmp_path / "out/cvat.zip").read_bytes()
    assert run("label", "b.jpg", *arguments).status == 1
    assert listing(tmp_path / "out") == [".masks/a.png", "cvat.zip"]
    assert (tmp_path / "out/cvat.zip").read_bytes() == before
    assert "a.jpg" in (tmp_path / "out/images.csv").read_text()


def test_a_second_run_says_what_was_already_done(run, tmp_path, model_file):
    write(tmp_path, {"in/a.jpg": None, "in/b.jpg": None})
    run("label", "in/a.jpg", "-o", "out", "-m", model_file)
    result = run("label", "in", "-o", "out", "-m", model_file)
    assert result.status == 0
    assert result.err.startswith("Labelled 2 images into out (1 already done).\n")


def test_a_list_of_paths_comes_from_standard_input(run, tmp_path, model_file, monkeypatch):
    def piped(lines):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
        return run("label", "-", "-o", "out", "-m", model_file, "--format", "labelme")

    write(tmp_path, dict.fromkeys(["x/a b.jpg", "y/été.jpg", "y/left out.jpg"]))
    assert piped("x/a b.jpg\r\n\ny/été.jpg\n").status == 0
    assert listing(tmp_path / "out") == ["a b.json", "labels.txt", "été.json"]
    assert (piped("").status, piped("").err) == (1, "error: There are no images to label.\n")


def test_a_list_picks_from_a_folder_and_the_names_stay_the_folders(run, tmp_path, model_file):
    write(tmp_path, dict.fromkeys(["in/x/a.jpg", "in/y/a.jpg", "in/y/b.jpg"]))
    (tmp_path / "list").write_text(
        f"in/y/a.jpg \r\n \n {tmp_path}/in/x/a.jpg\t\nin/c.jpg", "utf-8-sig"
    )
    result = run("label", "in", "--only", "list", "-o", "out", "-m", model_file)
    assert (result.status, "in/c.jpg: is not among the inputs" in result.err) == (1, True)
    assert listing(tmp_path / "out") == ["x/a.png", "y/a.png"]


def test_a_second_batch_for_cvat_names_the_file_to_upload(run, tmp_path, model_file):
    write(tmp_path, {"in/a.jpg": None, "in/b.jpg": None, "1": "in/a.jpg", "2": "in/b.jpg"})
    for listed in "12":
        result = run(
            "label", "in", "--only", listed, "-o", "out", "-m", model_file, "--format=cvat"
        )
        assert (result.status, "out/cvat-latest.zip" in result.err) == (0, listed == "2")
    assert pyscene.open_dataset("out/cvat.zip", images="in").names == ("a", "b")
    assert pyscene.open_dataset("out/cvat-latest.zip", images="in").names == ("b",)


def test_a_second_folder_with_the_same_names_is_refused(run, tmp_path, model_file):
    write(tmp_path, dict.fromkeys(["day1/IMG_0001.jpg", "day2/IMG_0001.jpg"]))
    assert run("label", "day1", "-o", "out", "-m", model_file).status == 0
    before = contents(tmp_path)
    result = run("label", "day2", "-o", "out", "-m", model_file)
    assert (result.status, contents(tmp_path)) == (1, before)
    assert "out/IMG_0001.png holds the result of another image" in result.err


def test_labelling_pngs_needs_no_optional_library(tmp_path, model_file):
    code = "import sys; sys.modules.update(pycocotools=None, rasterio=None)\n"
    code += "import pyscene.cli; pyscene.cli.main()"
    write(tmp_path, {"in/a.png": None})
    arguments = "label", tmp_path / "in", "-o", tmp_path / "out", "-m", model_file, "--overlay"
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert listing(tmp_path / "out") == ["a.overlay.jpg", "a.png"]


@pytest.mark.parametrize("name", ["outdoor", "mine"])
def test_unfamiliar_images_are_counted_and_a_few_are_named(run, tmp_path, monkeypatch, name):
    def label(images):
        results = model_label(images)
        for image, result in zip(images, results, strict=True):
            result.familiar = len(image) == 24
        return results

    model = fixed_model(lambda image: np.zeros(image.shape[:2], int), ["sky"])
    model_label, model.label = model.label, label
    monkeypatch.setattr(pyscene, "load", lambda *_: model)
    write(tmp_path, {f"in/{number}.png": photo(0, 24 + number) for number in range(5)})
    for _ in ("labelled", "reused"):
        result = run(
            "label", "in", "-o", "out", "-m", name, "--objects", "--confidence", "--min-area=9"
        )
        assert (result.status, "4 images are unfamiliar" in result.err) == (0, True)
        assert "in/1.png, in/2.png, in/3.png, …" in result.err
        assert ("for outdoor photos" in result.err) == (name == "outdoor")
        assert [row["familiar"] for row in rows(tmp_path / "out/images.csv")][:2] == [
            "True",
            "False",
        ]
    assert [row["area"] for row in rows(tmp_path / "out/objects.csv")][0] == str(24 * 36)
    assert (tmp_path / "out/0.confidence.png").exists()


def test_a_scheduler_without_dask_gets_a_message(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    write(tmp_path, {"a.jpg": None})
    result = run("label", "a.jpg", "-o", "out", "--scheduler", "tcp://127.0.0.1:1")
    assert result.status == 1
    assert "pip install distributed" in result.err


def test_a_mistake_in_a_real_process_is_one_line(tmp_path):
    command = [sys.executable, "-m", "pyscene.cli", "label", tmp_path / "a.jpg", "-o", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"error: {tmp_path}/a.jpg: no such file or folder\n"


def test_a_24_megapixel_photo_is_seen_at_the_models_scale(run, model_file):
    ((image, labels),) = landscapes(1, seed=9)
    wide = np.pad(image, ((0, 0), (0, 32), (0, 0)), "reflect")
    Image.fromarray(wide).resize((6000, 4000), Image.Resampling.NEAREST).save("a.jpg")
    assert run("label", "a.jpg", "-o", "out", "-m", model_file).status == 0
    mask = Image.open("out/a.png")
    assert mask.size == (6000, 4000)
    assert (np.asarray(mask.resize((96, 64)))[:, :64] == labels).mean() > 0.8
