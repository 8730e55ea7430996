"""Folders, archives, pairing, splits and pairs in memory."""

import shutil
import tracemalloc
import zipfile
from itertools import permutations

import numpy as np
import pytest
from PIL import Image

from pyscene.data import as_dataset, open_dataset, tree
from pyscene.errors import InputError
from tests.data.make import band_names, bands, labelme, photo, shape, with_masks, write


def first_ids(data):
    return {sample.name: int(data.classes[sample.labels[0, 0]]) for sample in data}


def split_dataset(root, *splits):
    for split in splits:
        write(root, {f"{split}/images/a.jpg": None, f"{split}/masks/a.png": bands(0, 1)})
    return root


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}", "masks/{}"),
        ("Images/{}", "Labels/{}"),
        ("images/{}", "annotations/{}"),
        ("img_dir/{}", "ann_dir/{}"),
        ("{}", "masks/{}"),
        ("{}", "{}"),
    ],
)
def test_files_pair_by_name(tmp_path, caplog, image, mask):
    pairs = {
        "a.JPG": "a.png",
        "a b.v1.2.jpeg": "A B.v1.2_mask.png",
        "c.jpg": "c_L.png",
        "c_0.jpg": "c_0-label.PNG",
        "caf\xe9.jpg": "cafe\u0301.png",
        "d.jpg": "d.jpg_mask.png",
        "e_img.tif": "e_mask.png",
    }
    for number, (first, second) in enumerate(pairs.items()):
        write(tmp_path, {image.format(first): None, mask.format(second): bands(number)})
    strays = [".DS_Store", "._a.jpg", "Thumbs.db", ".ipynb_checkpoints/a.jpg", "a.overlay.jpg"]
    write(tmp_path, {image.format(name): "junk" for name in strays} | {"__MACOSX/a.jpg": "junk"})
    write(tmp_path, {image.format("0.jpg"): None, mask.format("z_mask.png"): bands(0)})

    data = open_dataset(tmp_path)
    assert first_ids(data) == {name.rsplit(".", 1)[0]: i for i, name in enumerate(pairs)}
    assert [note.split("/")[-1] for note in data.notes] == [
        "z_mask.png: has no image",
        "0.jpg: has no mask",
    ]
    assert "0.jpg: has no mask" in caplog.text


def test_namesakes_in_other_folders_do_not_pair(tmp_path):
    files = {"images/x/1.jpg": None, "images/y/1.jpg": None, "masks/y/1.png": bands(5)}
    data = open_dataset(write(tmp_path, files | {"masks/z/1.png": bands(6)}))
    assert (first_ids(data), len(data.notes)) == ({"y/1": 5}, 2)


@pytest.mark.parametrize(
    ("extra", "message"),
    [("images/0.png", "fits both .*0.jpg and .*0.png"), ("masks/0_mask.png", "has two masks")],
)
def test_a_name_that_fits_twice_is_refused(tmp_path, extra, message):
    with pytest.raises(InputError, match=message):
        open_dataset(write(with_masks(tmp_path, bands(0, 1)), {extra: bands(0, 1)}))


def test_images_that_differ_only_in_extension(tmp_path):
    files = {"images/a.jpg": None, "masks/a.jpg.png": bands(1)}
    write(tmp_path, files | {"images/a.png": None, "masks/a.png.png": bands(2)})
    assert first_ids(open_dataset(tmp_path)) == {"a.jpg": 1, "a.png": 2}


@pytest.mark.parametrize("pattern", ["{kind}/{split}/a", "{split}/{kind}/a"])
def test_split_folders(tmp_path, pattern):
    for number, split in enumerate(["Training", "valid", "test"]):
        image, mask = (pattern.format(kind=kind, split=split) for kind in ("images", "masks"))
        write(tmp_path, {f"{image}.jpg": None, f"{mask}.png": bands(number)})
    assert len(open_dataset(tmp_path)) == 3
    assert first_ids(open_dataset(tmp_path, "train")) == {"Training/a": 0}
    for spelling in ("val", "valid", "Validation"):
        assert first_ids(open_dataset(tmp_path, spelling)) == {"valid/a": 1}
    with pytest.raises(InputError, match="no split 'dev'; the splits are test, train, val"):
        open_dataset(tmp_path, "dev")


@pytest.mark.parametrize(
    ("splits", "purpose", "names", "said"),
    [
        (["train", "val", "test"], "train", ["train/a"], "the train split"),
        (["train", "val", "test"], "test", ["test/a"], "the test split"),
        (["train", "val"], "test", ["val/a"], "the val split"),
        (
            ["day", "night", "test"],
            "train",
            ["day/a", "night/a"],
            "all but the val and test splits",
        ),
        (["day", "night"], "test", ["day/a", "night/a"], "all"),
    ],
)
def test_the_split_suits_the_purpose_and_is_said(tmp_path, capsys, splits, purpose, names, said):
    assert list(as_dataset(split_dataset(tmp_path, *splits), purpose=purpose).names) == names
    assert f"Using {said} of" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_equals_its_folder(tmp_path, kind, wrapped):
    folder = split_dataset(tmp_path / "export", "train", "val")
    root = (tmp_path, "export") if wrapped else (folder,)
    packed = open_dataset(shutil.make_archive(str(tmp_path / "packed"), kind, *root))
    assert packed.names == ("train/a", "val/a")
    np.testing.assert_equal(list(packed), list(open_dataset(folder)))


def test_paths_in_an_archive_stay_inside_it(tmp_path):
    folder = with_masks(tmp_path / "data", bands(0, 1))
    with zipfile.ZipFile(folder / "odd.zip", "w") as archive:
        archive.writestr("../../images/a.jpg", (folder / "images/0.jpg").read_bytes())
        archive.writestr("C:\\masks\\a.png", (folder / "masks/0.png").read_bytes())
    before = set(tmp_path.rglob("*"))
    assert open_dataset(folder / "odd.zip")[0].name == "a"
    assert set(tmp_path.rglob("*")) == before


def test_bad_archives(tmp_path, monkeypatch):
    folder = with_masks(tmp_path / "data", bands(0, 1))
    for kind, name in (("zip", "a.zip"), ("gztar", "a.tar.gz")):
        shutil.make_archive(str(tmp_path / "a"), kind, folder)
        write(tmp_path, {f"cut-{name}": (tmp_path / name).read_bytes()[:700]})
        with pytest.raises(InputError, match=f"cut-{name}: is neither a folder nor a readable"):
            open_dataset(tmp_path / f"cut-{name}")
    monkeypatch.setattr(tree, "MAX_TAR_BYTES", 100)
    with pytest.raises(InputError, match="unpack it first"):
        open_dataset(tmp_path / "a.tar.gz")


def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    write(tmp_path, {f"day{i}/a.jpg": None for i in range(7)})
    for first, second in permutations(range(7), 2):
        (tmp_path / f"day{first}/to{second}").symlink_to(tmp_path / f"day{second}")
    (tmp_path / "all").symlink_to(tmp_path / "day3")
    assert [str(f.path) for f in tree.list_files(tmp_path)] == [f"day{i}/a.jpg" for i in range(7)]
    assert len(tree.list_files(tmp_path / "day0")) == 7


def test_splits_may_link_to_one_pool_of_images(tmp_path):
    write(tmp_path, {"pool/a.jpg": None, "pool/b.jpg": None})
    for split, name in (("train", "a"), ("val", "b")):
        write(tmp_path, {f"data/{split}/masks/{name}.png": bands(0, 1)})
        (tmp_path / "data" / split / "images").symlink_to(tmp_path / "pool")
    assert open_dataset(tmp_path / "data").names == ("train/a", "val/b")


def test_linked_folders_are_followed_once(tmp_path):
    with_masks(tmp_path / "real", bands(0, 1))
    (tmp_path / "data").mkdir()
    for name in ("images", "masks"):
        (tmp_path / "data" / name).symlink_to(tmp_path / "real" / name)
    (tmp_path / "real/images/loop").symlink_to(tmp_path / "data")
    data = open_dataset(tmp_path / "data")
    assert (data.names, data.notes) == (("0",), [])


@pytest.mark.parametrize(
    ("images", "masks"), [("shots", "truth"), ("shots", "shots/truth"), ("truth/shots", "truth")]
)
def test_any_other_arrangement(tmp_path, images, masks):
    folder = write(tmp_path / "data", {f"{images}/a.png": None, f"{masks}/a.png": bands(0, 1, 9)})
    archive = shutil.make_archive(str(tmp_path / "data"), "zip", folder)
    options = {"classes": ["road", "car"], "unlabelled": 9}
    for data in (
        open_dataset(folder, images=images, masks=masks, **options),
        open_dataset(archive, images=images, masks=masks, **options),
        open_dataset(folder, images=folder / images, masks=folder / masks, **options),
        open_dataset(folder / masks, images=folder / images, **options),
    ):
        assert (data.names, band_names(data), data.notes) == (("a",), ["road", "car", ""], [])


def test_an_unknown_folder_says_what_was_found_and_what_works(tmp_path):
    write(tmp_path, {"images/a.jpg": None, "images/b.jpg": None, "labels/a.txt": "0 0.1 0.2"})
    with pytest.raises(
        InputError, match=r"(?s)2 \.jpg in images/.*1 \.txt in labels/.*CVAT.*--masks"
    ):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="no such file or folder"):
        open_dataset(tmp_path / "absent")


def test_a_folder_of_two_exports_is_refused(tmp_path):
    with_masks(tmp_path / "one", bands(0, 1))
    write(tmp_path / "two", {"a.jpg": None, "a.json": labelme("a.jpg", shape("car"))})
    with pytest.raises(InputError, match="two datasets here: labelme .* and images and masks"):
        open_dataset(tmp_path)


def test_all_bad_data_is_reported_before_training(tmp_path):
    with_masks(tmp_path, bands(0, 1), bands(0, 1)[:9], bands(0, 1), b"junk")
    write(tmp_path, {"images/2.jpg": "junk", "images/3.jpg": "junk"})
    with pytest.raises(InputError, match=r"(?s)4 problems.*3\.png.*3\.jpg.*1\.png is 36×9.*2\.jpg"):
        as_dataset(tmp_path)


def test_training_says_the_background_share(tmp_path, capsys):
    as_dataset(with_masks(tmp_path, bands(0, 0, 0, 255)))
    assert "background is 75.0%" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_pixels_on_disk(tmp_path):
    mask = np.tile(bands(0, 1, 2), (20, 14))
    write(tmp_path, {"images/0.jpg": np.dstack([mask] * 3), "masks/0.png": mask})
    for number in range(1, 60):
        shutil.copy(tmp_path / "images/0.jpg", tmp_path / f"images/{number}.jpg")
        shutil.copy(tmp_path / "masks/0.png", tmp_path / f"masks/{number}.png")
    tracemalloc.start()
    data = as_dataset(tmp_path)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(data) == 60
    assert held < 4 * mask.size  # one sample takes five bytes a pixel
    assert peak < 100 * mask.size


def test_pairs_are_named_by_their_pixels():
    pairs = [(photo(seed), bands(0, 1, -1, dtype=int)) for seed in (0, 1, 0)]
    data = as_dataset(iter(pairs), classes=["a", "b"])
    assert data.names[0] == data.names[2] != data.names[1]
    np.testing.assert_equal(data.subset([1])[0][1:], pairs[1])


@pytest.mark.parametrize(("other", "meaning"), [(0, 1), (1, -1)])
def test_255_in_pairs_means_what_it_does_in_files(other, meaning):
    data = as_dataset([(photo(), bands(0, 255)), (photo(1), bands(other))], classes=["a", "b"])
    assert data[0].labels[0, -1] == meaning


def test_pairs_of_tensors_and_of_paths(tmp_path):
    import torch

    write(tmp_path, {"a.png": photo(), "b.png": bands(0, 1)})
    tensors = torch.from_numpy(photo()).permute(2, 0, 1), torch.from_numpy(bands(0, 1))
    for sample in as_dataset(
        [tensors, (tmp_path / "a.png", tmp_path / "b.png")], classes=["a", "b"]
    ):
        np.testing.assert_equal(sample[1:], (photo(), bands(0, 1)))


@pytest.mark.parametrize(
    ("pairs", "classes", "message"),
    [
        ([(photo(), bands(0, 1))], None, "classes="),
        ([(photo(), bands(0, 1))], ["a", "a"], "must differ"),
        ([(photo(), bands(0, 2))], ["a", "b"], "pair 0 has label 2.*-1 is unlabelled"),
        ([(photo(), bands(0, 1) / 1)], ["a", "b"], "integers"),
        ([(photo(), bands(0, 1)[:5])], ["a", "b"], "36×5.*36×24"),
        ([(photo().astype(complex), bands(0, 1))], ["a", "b"], "pair 0: .*real numbers"),
        ([(photo(), bands(-1, dtype=int))], ["a"], "no pixel has a label"),
        ((photo(), bands(0, 1)), ["a", "b"], "list of such pairs"),
        ([], ["a"], "no image"),
        (3, ["a"], "not int"),
    ],
)
def test_bad_pairs(pairs, classes, message):
    with pytest.raises(InputError, match=message):
        as_dataset(pairs, classes=classes)


def test_masks_that_count_from_one_are_not_taken_for_a_stacks_pages(tmp_path):
    write(
        tmp_path,
        {"images/b.jpg": None} | {f"masks/a/000{page}.png": bands(0, 1) for page in (1, 2)},
    )
    Image.fromarray(photo(0)).save(
        tmp_path / "images/a.tif", append_images=[Image.fromarray(photo(1))], save_all=True
    )
    with pytest.raises(InputError, match=r"0001\.png"):
        open_dataset(tmp_path)
    (tmp_path / "masks/a/0002.png").rename(tmp_path / "masks/a/0000.png")
    assert open_dataset(tmp_path).names == ("a/0000", "a/0001")
