import json
import shutil
import zipfile

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage import measure

from pyscene.data import open_dataset, palette
from pyscene.errors import InputError
from tests.data.make import BLACK, RED, bands, named, write
from tests.export.fixed import label_as

NAMES = ["a b.v2", "day/été"]
CLASS_SETS = {
    "plain": (("sky", "traffic light", "café, 1"), palette(3)),
    "with background": (("sky", "background", "car"), palette(3)),
    "clashing colours": (("sky", "sea", "car"), (BLACK, RED, RED)),
    "many": (tuple(f"c{index}" for index in range(254)), palette(254)),
}


def export(root, kind, classes, colors, names=NAMES):
    """Regions with holes, specks and a class that is absent from one image."""
    labels = {name: bands(0, len(classes) - 1, 0, dtype=np.int32) for name in names}
    labels[names[0]][np.random.default_rng(0).random((24, 36)) < 0.2] = 1
    label_as(root, labels, classes, colors, format=kind)
    return {name: np.array(classes)[ids] for name, ids in labels.items()}


@pytest.mark.parametrize("kind", ["png", "cvat", "coco", "labelme"])
@pytest.mark.parametrize("class_set", CLASS_SETS)
def test_what_we_write_we_read_back(tmp_path, kind, class_set):
    classes, colors = CLASS_SETS[class_set]
    expected = export(tmp_path, kind, classes, colors)
    path = tmp_path / "out/cvat.zip" if kind == "cvat" else tmp_path / "out"
    data = open_dataset(path, images=None if kind == "labelme" else tmp_path / "photos")
    assert (list(data.names), data.notes) == (NAMES, [])
    if kind == "cvat":
        classes = tuple(dict.fromkeys(["background", *classes]))
    assert data.classes == classes
    for index, name in enumerate(NAMES):
        np.testing.assert_array_equal(named(data, index), expected[name])


@pytest.mark.parametrize("class_set", CLASS_SETS)
@pytest.mark.parametrize(
    ("kind", "importer"), [("cvat", "voc_segmentation"), ("coco", "coco_instances")]
)
def test_datumaro_imports_our_files(tmp_path, class_set, kind, importer):
    datumaro = pytest.importorskip("datumaro")
    expected = export(tmp_path, kind, *CLASS_SETS[class_set])
    path = tmp_path / "upload"
    if kind == "coco":
        (path / "images/default").mkdir(parents=True)
        write(
            path, {"annotations/instances_default.json": (tmp_path / "out/coco.json").read_bytes()}
        )
    else:
        shutil.unpack_archive(tmp_path / "out/cvat.zip", path)
        assert any(
            name.startswith("voc") for name in datumaro.Environment().detect_dataset(str(path))
        )
    dataset = datumaro.Dataset.import_from(str(path), importer)
    labels = dataset.categories()[datumaro.AnnotationType.label]
    assert sorted(item.id for item in dataset) == NAMES
    for item in dataset:
        names = np.full((24, 36), "background", "U20")
        for mask in item.annotations:
            if mask.type == datumaro.AnnotationType.mask:
                names[mask.image.astype(bool)] = labels[mask.label].name
        np.testing.assert_array_equal(names, expected[item.id])


def test_the_cvat_zip_has_the_documented_parts(tmp_path):
    export(tmp_path, "cvat", *CLASS_SETS["plain"])
    with zipfile.ZipFile(tmp_path / "out/cvat.zip") as archive:
        masks = {f"Segmentation{kind}/{n}.png" for kind in ("Class", "Object") for n in NAMES}
        assert set(archive.namelist()) == {
            "labelmap.txt",
            "ImageSets/Segmentation/default.txt",
            *masks,
        }
        assert archive.read("labelmap.txt").splitlines()[1] == b"background:0,0,0::"


def test_pycocotools_reads_our_coco(tmp_path):
    expected = export(tmp_path, "coco", *CLASS_SETS["plain"])
    coco = COCO(tmp_path / "out/coco.json")
    for image in coco.imgs.values():
        names = expected[image["file_name"].removesuffix(".jpg")]
        regions = measure.label(np.unique(names, return_inverse=True)[1] + 1)
        assert len(coco.imgToAnns[image["id"]]) == regions.max()
        for annotation in coco.imgToAnns[image["id"]]:
            inside, code = coco.annToMask(annotation) > 0, annotation["segmentation"]
            np.testing.assert_array_equal(inside, regions == regions[inside][0])
            assert names[inside][0] == coco.cats[annotation["category_id"]]["name"]
            assert (annotation["area"], annotation["bbox"]) == (inside.sum(), [*rle.toBbox(code)])
    found = coco.loadRes([{**annotation, "score": 1} for annotation in coco.anns.values()])
    scoring = COCOeval(coco, found, "segm")
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    assert scoring.stats[0] == pytest.approx(1)


def test_what_cvat_cannot_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="254 classes at most"):
        export(tmp_path, "cvat", list(map(str, range(255))), palette(255))
    with pytest.raises(InputError, match="cannot hold the class 'a:b'"):
        export(tmp_path, "cvat", ["a:b", "c"], palette(2))
    with pytest.raises(InputError, match="#1.jpg: CVAT's image list cannot hold"):
        export(tmp_path / "other", "cvat", ["a", "b"], palette(2), names=["#1"])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("png", "a b.v2.png"),
        ("labelme", "a b.v2.json"),
        ("coco", "coco.json"),
        ("cvat", "cvat.zip"),
    ],
)
def test_our_files_are_replaced_but_corrections_are_kept(tmp_path, kind, name):
    for class_set in ("many", "plain"):
        export(tmp_path, kind, *CLASS_SETS[class_set])
    path = tmp_path / "out" / name
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text())).replace('"sky"', '"sea"'))
    elif kind == "png":
        write(path.parent, {name: bands(1, 0)})
    else:
        with zipfile.ZipFile(path, "a") as archive:  # which keeps the zip's comment
            archive.writestr("notes.txt", "checked")
    corrected = path.read_bytes()
    with pytest.raises(InputError, match=f"{name}: is kept"):
        export(tmp_path, kind, *CLASS_SETS["plain"])
    assert path.read_bytes() == corrected
