"""The layouts that keep masks in files."""

import shutil

import numpy as np
import pytest
from scipy.io import savemat

from pyscene.data import open_dataset
from pyscene.data.colors import voc_color
from pyscene.errors import InputError
from tests.data.make import BLACK, BLUE, RED, band_names, bands, paletted, write

VOC_COLORS = [voc_color(index) for index in range(256)]
LABELMAP = "# label:color_rgb:parts:actions\n{}roof:200,20,20::\npool:20,20,200::\n"


def test_voc_takes_classes_and_not_objects(tmp_path):
    files = {"ImageSets/Segmentation/train.txt": "2007_000001\n", "Annotations/x.xml": "<a/>"}
    files["ImageSets/Segmentation/val.txt"] = "\ufeff 2008_000002 \r\n\r\n"
    files["ImageSets/Main/train.txt"] = "2008_000002\n"
    for name in ("2007_000001", "2008_000002"):
        files[f"JPEGImages/{name}.jpg"] = None
        files[f"SegmentationClass/{name}.png"] = paletted(bands(0, 15, 255), VOC_COLORS)
        files[f"SegmentationObject/{name}.png"] = paletted(bands(0, 1, 255), VOC_COLORS)
    write(tmp_path / "VOCdevkit/VOC2012", files)
    data = open_dataset(tmp_path, "val")
    assert (data.names, len(data.classes)) == (("2008_000002",), 21)
    assert open_dataset(tmp_path, "train").names == ("2007_000001",)
    assert band_names(data) == ["background", "person", ""]
    assert data.colors[15] == (192, 128, 128)


@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_voc_with_its_own_names(tmp_path, mode):
    mask = paletted(bands(0, 2, 255), VOC_COLORS).convert(mode)
    write(tmp_path, {"JPEGImages/a.jpg": None, "SegmentationClass/a.png": mask})
    assert "bicycle" not in open_dataset(tmp_path).classes
    write(tmp_path, {"class_names.txt": "_background_\ncat\ndog"})
    assert band_names(open_dataset(tmp_path)) == ["background", "dog", ""]


@pytest.mark.parametrize("background", ["background:0,0,0::\n", ""])
@pytest.mark.parametrize(
    "mask",
    [
        bands(BLACK, BLUE, RED),
        bands(0, 2, 1),
        paletted(bands(0, 2, 1), [BLACK, RED, BLUE]),
        paletted(bands(2, 0, 1), [BLUE, RED, BLACK]),
    ],
    ids=["colour", "grey", "palette", "reordered palette"],
)
def test_cvat_with_and_without_a_background_line(tmp_path, background, mask):
    files = {"labelmap.txt": LABELMAP.format(background), "SegmentationClass/a.png": mask}
    data = open_dataset(write(tmp_path, files | {"JPEGImages/a.jpg": None}))
    assert (data.classes, data.colors) == (("background", "roof", "pool"), (BLACK, RED, BLUE))
    assert band_names(data) == ["background", "pool", "roof"]
    assert band_names(open_dataset(tmp_path, undrawn="unlabelled")) == ["", "pool", "roof"]


def test_a_cvat_zip_without_images(tmp_path):
    files = {"labelmap.txt": LABELMAP.format(""), "ImageSets/Segmentation/default.txt": "day/a b\n"}
    files |= {"SegmentationClass/day/a b.png": bands(RED, BLACK, RED)}
    files |= {"SegmentationClass/day/later.png": bands(BLACK)}
    archive = shutil.make_archive(str(tmp_path / "task"), "zip", write(tmp_path / "task", files))
    with pytest.raises(InputError, match="CVAT.*--images"):
        open_dataset(archive)
    write(tmp_path / "shots", {"day/a b.jpg": None, "day/later.jpg": None})
    for images in (tmp_path / "shots", tmp_path / "shots/day"):
        data = open_dataset(archive, "default", images=images)
        assert (len(data), band_names(data)) == (1, ["roof", "background", "roof"])
        assert "later.png: has no shape" in data.notes[0]


def test_roboflow(tmp_path):
    for split in ("train", "valid"):
        files = {"a_jpg.rf.1f.jpg": None, "a_jpg.rf.1f_mask.png": bands(0, 2, 2)}
        table = "Pixel Value, Class\n0, background\n1, fire hydrant\n2, road"
        write(tmp_path / split, files | {"_classes.csv": table})
    data = open_dataset(tmp_path, "val")
    assert (data.layout, data.names) == ("Roboflow", ("valid/a_jpg.rf.1f",))
    assert data.classes == ("background", "fire hydrant", "road")
    assert band_names(data) == ["background", "road", "road"]


def test_ade20k_leaves_0_unlabelled(tmp_path):
    name = "validation/ADE_val_00000001"
    write(tmp_path, {f"images/{name}.jpg": None, f"annotations/{name}.png": bands(0, 1, 2)})
    assert band_names(open_dataset(tmp_path, "val")) == ["", "1", "2"]
    table = "Idx\tRatio\tTrain\tVal\tName\n1\t0.1\t9\t9\twall\n2\t0.1\t9\t9\tbuilding, edifice\n"
    data = open_dataset(write(tmp_path, {"objectInfo150.txt": table}))
    assert band_names(data) == ["", "wall", "building"]
    write(tmp_path, {f"annotations/{name}.png": bands(3)})
    with pytest.raises(InputError, match="has id 3, which is no class"):
        data[0]


@pytest.mark.parametrize(
    ("kind", "ids"), [("labelIds", (7, 4, 26)), ("labelTrainIds", (0, 255, 13))]
)
def test_cityscapes_gives_training_classes(tmp_path, kind, ids):
    for split, mask in (("val", bands(*ids)), ("test", bands(ids[1]))):
        frame = f"{split}/ulm/ulm_{split}_000019"
        write(tmp_path, {f"leftImg8bit/{frame}_leftImg8bit.png": None})
        write(tmp_path, {f"gtFine/{frame}_gtFine_{kind}.png": mask})
        write(tmp_path, {f"gtFine/{frame}_gtFine_color.png": None})
    data = open_dataset(tmp_path)
    assert (len(data.classes), data.splits) == (19, ("val",))
    assert band_names(data) == ["road", "", "car"]
    np.testing.assert_array_equal(data[0].labels, bands(0, -1, 13, dtype=int))


def test_sift_flow(tmp_path):
    write(
        tmp_path, {"Images/s/a.jpg": None, "Images/s/b.jpg": None, "TestSet1.txt": "s\\b.jpg\r\n"}
    )
    (tmp_path / "SemanticLabels/s").mkdir(parents=True)
    for name in "ab":
        content = {"S": bands(0, 1, 2, dtype=np.uint16), "names": np.array(["sky", "tree"], object)}
        savemat(tmp_path / f"SemanticLabels/s/{name}.mat", content)
    data = open_dataset(tmp_path, "test")
    assert (data.names, band_names(data)) == (("b",), ["", "sky", "tree"])
    assert [np.argmax(color) for color in data.colors] == [2, 1]  # blue sky, green tree
    write(tmp_path, {"SemanticLabels/s/b.mat": "junk"})
    with pytest.raises(InputError, match=r"b\.mat: is not a MATLAB file"):
        data[0]


def test_stanford_folds_part_the_images_and_keep_twins_together(tmp_path):
    matrix = "\n".join(" ".join(map(str, row)) for row in bands(-3, 0, 7, dtype=int))
    names = ["6000068", "6000318", *(f"{number:07}" for number in range(13))]
    for name in names:
        write(tmp_path, {f"images/{name}.jpg": None, f"labels/{name}.regions.txt": matrix})
    data = open_dataset(tmp_path)
    assert band_names(data) == ["", "sky", "foreground"]
    tested = []
    for fold in ("", "1", "2", "3", "4"):
        train, test = (data.split(part + fold).names for part in ("train", "test"))
        assert sorted(train + test) == sorted(names)
        assert ("6000068" in test) == ("6000318" in test)
        tested += test
    assert sorted(tested) == sorted(names)


def test_ade20k_with_semicolons_for_spaces(tmp_path):
    names = ["building;edifice", "screen;door;screen", "screen;silver;screen", "crt;screen"]
    rows = [f"{i},0.1,{9 * i},{i + 5},1,{name}" for i, name in enumerate(names, 1)]
    write(tmp_path, {"objectInfo150.csv": "\n".join(["Idx,Ratio,Train,Val,Stuff,Name", *rows])})
    data = open_dataset(write(tmp_path, {"images/a.jpg": None, "annotations/a.png": bands(1)}))
    assert data.classes == ("building", "screen door", "screen", "crt screen")


def test_a_selection_from_ade20k_keeps_its_own_ids(tmp_path):
    files = {"images/ADE_1.jpg": None, "masks/ADE_1.png": bands(0, 1, 2)}
    data = open_dataset(write(tmp_path, files | {"classes.txt": "wall\nfloor\nsky"}))
    assert band_names(data) == ["wall", "floor", "sky"]


@pytest.mark.parametrize("background", ["0 0 0 background\n", ""])
def test_cityscapes_from_cvat_has_the_classes_of_its_task(tmp_path, background):
    files = {"label_colors.txt": background + "200 20 20 flat roof\n20 20 200 pool\n"}
    for day in ("a", "b"):
        files[f"imgsFine/leftImg8bit/default/{day}/1_leftImg8bit.jpg"] = None
        files[f"gtFine/default/{day}/1_gtFine_labelIds.png"] = bands(0, 2, 1)
    data = open_dataset(write(tmp_path, files))
    assert (len(data), band_names(data)) == (2, ["background", "pool", "flat roof"])


@pytest.mark.parametrize(("folder", "name"), [("VOC2007", "person"), ("video", "15")])
def test_six_digits_are_the_benchmark_only_in_its_folder(tmp_path, folder, name):
    mask = paletted(bands(0, 15, 255), VOC_COLORS)
    write(tmp_path / folder, {"JPEGImages/000032.jpg": None, "SegmentationClass/000032.png": mask})
    assert band_names(open_dataset(tmp_path / folder)) == ["background", name, ""]


def test_an_image_in_the_training_and_the_validation_list(tmp_path):
    files = {f"ImageSets/Segmentation/{split}.txt": "a" for split in ("train", "val")}
    write(tmp_path, files | {"JPEGImages/a.jpg": None, "SegmentationClass/a.png": bands(0, 1)})
    with pytest.raises(InputError, match="a.jpg: is in both train and val"):
        open_dataset(tmp_path)


def test_images_that_an_export_does_not_cover_are_one_note(tmp_path):
    write(tmp_path, {f"new/{number}.jpg": None for number in range(9)})
    write(tmp_path / "task", {"SegmentationClass/3.png": bands(0, 1)})
    data = open_dataset(tmp_path / "task", images=tmp_path / "new")
    assert data.notes == ["8 other images have no mask, and are left out"]


def test_cityscapes_from_datumaro_is_not_the_benchmark(tmp_path):
    files = {"leftImg8bit/a_leftImg8bit.jpg": None, "gtFine/a_gtFine_labelIds.png": bands(0, 7)}
    with pytest.raises(InputError, match="classes of its own"):
        open_dataset(write(tmp_path, files | {"dataset_meta.json": {"labels": list("abcdefg")}}))
