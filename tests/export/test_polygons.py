"""YOLO, GeoJSON and labelme files, as other libraries read them."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image, ImageDraw
from pycocotools import mask as rle
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.features import rasterize
from rasterio.transform import xy
from rasterio.warp import transform_geom
from scipy.ndimage import gaussian_filter

from pyscene.data import open_dataset
from tests.batch.runs import errors, label
from tests.data.make import named, photo, write_map
from tests.export.fixed import fixed_model, label_as

CLASSES = ["background", "cell", "it's: a #wall"]


def blobs(seed, size=(60, 90), sigma=2):
    """Regions with holes, islands and specks, and with parts that touch only at a corner."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(3, *size)), (0, sigma, sigma))
    return noise.argmax(0)


def draw_yolo(path, shape, fill):
    labels = np.zeros(shape, int)
    for line in path.read_text().splitlines():
        number, *points = line.split()
        labels[fill(np.array(points, np.float32).reshape(-1, 2) * shape[::-1], shape)] = (
            int(number) + 1
        )
    return labels


def as_coco(points, shape):
    return rle.decode(rle.frPyObjects([points.ravel().tolist()], *shape))[..., 0] > 0


def as_gdal(points, shape):
    return rasterize([{"type": "Polygon", "coordinates": [[*points, points[0]]]}], shape) > 0


def as_ultralytics(points, shape):
    cv2 = pytest.importorskip("cv2")
    return cv2.fillPoly(np.zeros(shape, np.uint8), [points.astype(np.int32)], 1) > 0


def read_geojson(path):
    pyogrio, shapely = pytest.importorskip("pyogrio"), pytest.importorskip("shapely")
    meta, _, geometries, fields = pyogrio.raw.read(path)
    return dict(zip(meta["fields"], fields, strict=True)), shapely.from_wkb(geometries)


@pytest.mark.parametrize("fill", [as_coco, as_gdal, as_ultralytics])
@pytest.mark.parametrize("sigma", [0, 1, 4])
def test_yolo_polygons_keep_every_pixel(tmp_path, fill, sigma):
    labels = blobs(sigma, (30, 45), sigma)
    labels[5:25, 5:20] |= labels[5:25, 5:20] == 0
    labels[7:23:3, 7:18:2] = 0
    label_as(tmp_path, {"day/a": labels}, CLASSES, format="yolo")
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"] == {
        0: CLASSES[1],
        1: CLASSES[2],
    }
    drawn = draw_yolo(tmp_path / "out/labels/day/a.txt", labels.shape, fill)
    np.testing.assert_array_equal(drawn, labels)
    data = open_dataset(tmp_path / "out", images=tmp_path / "photos")
    np.testing.assert_array_equal(named(data), np.array(CLASSES)[labels])


@pytest.mark.parametrize("kind", ["yolo", "geojson", "labelme", "coco", "cvat"])
def test_a_map_without_any_data_has_no_shape(tmp_path, kind):
    path = write_map(tmp_path / "a.tif", 0 * photo(), nodata=0)
    model = fixed_model(lambda image: np.ones((24, 36), int), CLASSES[:2])
    (outcome,) = label(path, tmp_path / "out", model, format=kind, objects=True, min_area=5)
    assert (outcome.error, outcome.shares, outcome.output.exists()) == (None, {}, True)


def test_yolo_polygons_stay_exact_when_ultralytics_adds_vertices(tmp_path):
    def resampled(points, shape):
        sides = np.linspace(points, np.roll(points, -1, 0), 7, endpoint=False, axis=1)
        return as_ultralytics(sides.reshape(-1, 2), shape)

    label_as(tmp_path, {"a": (labels := blobs(0, sigma=1))}, CLASSES, format="yolo")
    drawn = draw_yolo(tmp_path / "out/labels/a.txt", labels.shape, resampled)
    np.testing.assert_array_equal(drawn, labels)


def test_yolo_ids_stay_for_a_new_model_and_a_corrected_file_is_kept(tmp_path):
    ones = np.ones((24, 36), int)
    label_as(tmp_path, {"a": ones, "b": ones, "empty": 0 * ones}, CLASSES, format="yolo")
    (tmp_path / "out/labels/b.txt").write_text("")
    model = fixed_model(lambda image: ones, ["road", "car", "cell"])
    (error,) = errors(label(tmp_path / "photos", tmp_path / "out", model, format="yolo"))
    assert "b.txt: is kept" in error
    names = yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"]
    assert list(names.values()) == [*CLASSES[1:], "road", "car"]
    assert [path.read_text()[:2] for path in sorted(tmp_path.rglob("*.txt"))] == ["3 ", "", "3 "]


@pytest.mark.parametrize("sigma", [0, 3])
def test_geojson_of_a_photo_is_valid_and_keeps_every_pixel(tmp_path, sigma):
    label_as(tmp_path, {"a": (labels := blobs(1, sigma=sigma))}, CLASSES, format="geojson")
    fields, shapes = read_geojson(tmp_path / "out/a.geojson")
    assert all(shape.is_valid for shape in shapes)
    assert [shape.area for shape in shapes] == fields["area"].tolist()
    drawn = rasterize(zip(shapes, map(CLASSES.index, fields["class"]), strict=True), labels.shape)
    np.testing.assert_array_equal(drawn, labels)


@pytest.mark.parametrize("placed_by", ["transform", "control points"])
def test_geojson_of_a_map_lies_in_its_place(tmp_path, placed_by):
    labels, pixels = blobs(2, sigma=5), photo(0, 60, 90) | 1
    pixels[20:30, 20:30] = 0
    place = Affine(300, 20, 5e5, 10, -300, 74e5)
    corners = [(0, 0), (0, 90), (60, 0)]
    points = [GroundControlPoint(r, c, *xy(place, r, c, offset="ul")) for r, c in corners]
    options = (
        {"transform": place} if placed_by == "transform" else {"transform": None, "gcps": points}
    )
    path = write_map(tmp_path / "a.tif", pixels, nodata=0, **options)
    model = fixed_model(lambda image: labels, CLASSES)
    assert not errors(label(path, tmp_path / "out", model, format="geojson"))
    fields, shapes = read_geojson(tmp_path / "out/a.geojson")
    assert all(
        part.exterior.is_ccw for shape in shapes for part in getattr(shape, "geoms", [shape])
    )
    shapes = [transform_geom("EPSG:4326", "EPSG:32633", shape) for shape in shapes]
    ids = map(CLASSES.index, fields["class"])
    drawn = rasterize(zip(shapes, ids, strict=True), labels.shape, 9, transform=place)
    np.testing.assert_array_equal(drawn, np.where(pixels[..., 0], labels, 9))


def test_labelme_gets_short_polygons_with_no_seam_between_them(tmp_path):
    labels, classes = blobs(3, (500, 700), 40), ["sky", "sea", "sand", "pole"]
    labels[100:104, 100] = 3
    label_as(tmp_path, {"a": labels}, classes, format="labelme")
    shapes = json.loads((tmp_path / "out/a.json").read_text())["shapes"]
    canvas = Image.new("L", (700, 500), 9)
    for shape in (shape for shape in shapes if shape["shape_type"] == "polygon"):
        points = list(map(tuple, shape["points"]))
        ImageDraw.Draw(canvas).polygon(points, *[classes.index(shape["label"])] * 2)
        assert len(points) < 150
    assert [shape["points"] for shape in shapes if "mask" in shape].count([[100, 100], [100, 103]])
    assert (np.asarray(canvas) < 9).all()
    assert (np.asarray(canvas) == labels).mean() > 0.99
    assert open_dataset(tmp_path / "out").classes == tuple(classes)


@pytest.mark.skipif("PYSCENE_DATA" not in os.environ, reason="needs the real data")
@pytest.mark.parametrize("field", ["cracks", "membranes", "roads", "streets", "vessels", "water"])
def test_polygons_keep_the_pixels_of_real_masks(tmp_path, field):
    data = open_dataset(Path(os.environ["PYSCENE_DATA"], "fields", field), split="test")
    labels, classes = data[0].labels.clip(0), [f"class {name}" for name in data.classes]
    for kind in ("yolo", "geojson", "labelme"):
        label_as(tmp_path, {"a": labels}, classes, format=kind)
    drawn = draw_yolo(tmp_path / "out/labels/a.txt", labels.shape, as_gdal)
    np.testing.assert_array_equal(drawn - 1, labels)
    fields, shapes = read_geojson(tmp_path / "out/a.geojson")
    drawn = rasterize(zip(shapes, map(classes.index, fields["class"]), strict=True), labels.shape)
    np.testing.assert_array_equal(drawn, labels)
    shutil.copytree(
        tmp_path / "out",
        tmp_path / "labelme",
        ignore=shutil.ignore_patterns("*.yaml", "*.geojson", "labels"),
    )
    assert (named(open_dataset(tmp_path / "labelme")) == np.array(classes)[labels]).mean() >= 0.99
