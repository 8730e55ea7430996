"""The steps that CVAT takes on import and on export, with Datumaro, the library that it uses."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from skimage import measure

from pyscene.data import open_dataset
from tests.data.make import named
from tests.export.fixed import label_as
from tests.scenes import LANDSCAPE


def scene():
    """Sky over ground, with three balls. One is a ring around ground."""
    labels = np.zeros((200, 300), np.int32)
    labels[80:] = 1
    labels[10:50, 10:50] = labels[100:190, 200:290] = labels[110:150, 60:100] = 2
    labels[125:165, 225:265] = 1
    return labels


def through_cvat(root, polygons=True, correct=lambda shapes, ids: None):
    """Upload out/cvat.zip, let `correct` edit the shapes, and export the task."""
    dm = pytest.importorskip("datumaro")
    shutil.unpack_archive(root / "out/cvat.zip", root / "upload")
    uploaded = dm.Dataset.import_from(str(root / "upload"), "voc_segmentation")
    if polygons:  # the switch "Convert masks to polygons", which is on by default
        uploaded.transform("masks_to_polygons")
    (item,), categories = list(uploaded), uploaded.categories()
    names = [label.name for label in categories[dm.AnnotationType.label]]
    correct(item.annotations, {name: index for index, name in enumerate(names)})
    item = item.wrap(media=dm.Image.from_file(str(root / "photos/a.jpg")))
    task = dm.Dataset.from_iterable([item], categories=categories)
    for step in ("polygons_to_masks", "boxes_to_masks", "merge_instance_segments"):
        task.transform(step)
    task.export(str(root / "export"), "voc_segmentation", apply_colormap=True, label_map="source")
    return shutil.make_archive(root / "corrected", "zip", root / "export")


@pytest.mark.parametrize("polygons", [True, False])
@pytest.mark.parametrize("corrected", [True, False])
def test_a_round_trip_keeps_a_correction_and_nothing_else_changes(
    tmp_path, model, polygons, corrected
):
    def correct(shapes, ids):
        (ball,) = (shape for shape in shapes if shape.get_bbox()[:2] in ((10, 10), [10, 10]))
        ball.label = ids["ground" if corrected else "ball"]

    label_as(tmp_path, {"a": (labels := scene())}, LANDSCAPE, model.colors, format="cvat")
    path = through_cvat(tmp_path, polygons, correct)
    labels[10:50, 10:50] = 1 if corrected else 2
    read = named(open_dataset(path, images=tmp_path / "photos"))
    agrees = read == np.array(LANDSCAPE)[labels]
    for region in measure.regionprops(measure.label(labels + 1)):
        assert agrees[tuple(region.coords.T)].mean() > (0.9 if polygons else 0.9999)
    before = len(model.fingerprints)
    model.add(path, images=tmp_path / "photos")
    assert (list(model.classes), len(model.fingerprints)) == (LANDSCAPE, before + 1)


def test_background_in_a_hole_survives_polygons(tmp_path):
    labels = (scene() == 2).astype(np.int32)
    label_as(tmp_path, {"a": labels}, ["background", "ball"], format="cvat")
    read = named(open_dataset(through_cvat(tmp_path), images=tmp_path / "photos"))
    assert ((read == "ball") == labels).mean() > 0.99


def test_ids_and_colours_agree_also_after_a_model_with_other_classes(tmp_path):
    for name, classes in ("a", ["sky", "background", "ball"]), ("b", ["sea", "ball", "sky"]):
        shutil.rmtree(tmp_path / "photos", ignore_errors=True)
        label_as(tmp_path, {name: scene()}, classes, format="cvat")
    with zipfile.ZipFile(tmp_path / "out/cvat.zip") as archive:
        rows = [row.split(":") for row in archive.read("labelmap.txt").decode().splitlines()[1:]]
        mask = Image.open(archive.open("SegmentationClass/a.png"))
        colors = np.array([row[1].split(",") for row in rows], int)
        np.testing.assert_array_equal(colors[mask], mask.convert("RGB"))
    names = np.array([row[0] for row in rows])
    np.testing.assert_array_equal(names[mask], np.array(["sky", "background", "ball"])[scene()])


def test_past_254_regions_only_the_smallest_of_a_class_share_an_id(tmp_path):
    labels = np.zeros((60, 60), np.int32)
    labels[:40:2, ::2], labels[:40:4, ::2], labels[50:55, 5:9] = 1, 2, 1
    label_as(tmp_path, {"a": labels}, ["sky", "star", "moon"], format="cvat")
    with zipfile.ZipFile(tmp_path / "out/cvat.zip") as archive:
        ids = np.asarray(Image.open(archive.open("SegmentationObject/a.png"))).astype(int)
    assert (len(np.unique(ids)), ids.all(), (ids == ids[50, 5]).sum()) == (253, True, 20)
    assert len(np.unique(ids * 3 + labels)) == 253
