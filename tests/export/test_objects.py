import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from scipy.ndimage import binary_dilation
from skimage import measure

from pyscene.errors import InputError
from pyscene.export.regions import drop_specks, find_regions, measure_objects
from tests.batch.runs import contents, errors, label, made, rows
from tests.data.make import photo, write, write_map
from tests.export.fixed import fixed_model

LABELS = np.zeros((24, 36), int)
LABELS[2:12, 4:14] = LABELS[20, 30:33] = 1
MODEL = fixed_model(lambda image: LABELS, ["soil", "=leaf"])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (9, 2), (70, 50)])
def test_objects_are_what_scikit_image_measures(shape):
    rng = np.random.default_rng(0)
    labels, confidence = rng.integers(-1, 3, shape), rng.random(shape[::-1], np.float32).T
    expected = measure.regionprops(measure.label(labels, background=-1), confidence)
    for found, region in zip(measure_objects(labels, confidence, "abc"), expected, strict=True):
        top, left, bottom, right = region.bbox
        assert found["class"] == "abc"[labels[tuple(region.coords[0])]]
        assert (found["area"], found["box"]) == (region.area, (left, top, right, bottom))
        assert found["centre"] == pytest.approx(np.add(region.centroid[::-1], 0.5))
        assert found["confidence"] == pytest.approx(region.intensity_mean, abs=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_a_speck_follows_its_largest_neighbour(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, 4, rng.integers(1, 14, 2))
    ids = measure.label(labels, background=-1)
    areas, expected = np.bincount(ids.ravel()), labels.copy()
    for number in range(1, len(areas)):
        joins = number
        for _ in areas:
            near = set(ids[binary_dilation(ids == joins, np.ones((3, 3)))]) - {0, joins}
            if areas[joins] >= 5 or not near:
                break
            joins = max(near, key=lambda other: (areas[other], other))
        if areas[joins] >= 5:
            expected[ids == number] = labels[ids == joins][0]
    np.testing.assert_array_equal(drop_specks(labels, 5), expected)


def test_past_a_limit_each_class_is_one_region():
    labels = np.array([[3, -1, 3, 1, 3]])
    regions = find_regions(labels, most=3)
    assert (regions.ids.tolist(), regions.labels.tolist()) == ([[2, 0, 2, 1, 2]], [1, 3])


def test_an_image_without_data_has_no_object():
    assert measure_objects(np.full((3, 3), -1), np.ones((3, 3)), "a", 2) == []


def test_specks_leave_the_table_and_the_mask(tmp_path):
    write(tmp_path, {"a.jpg": None})
    for least, areas in ((0, ["761", "100", "3"]), (3, ["761", "100", "3"]), (4, ["764", "100"])):
        label(tmp_path / "a.jpg", tmp_path / "out", MODEL, objects=True, min_area=least)
        assert [row["area"] for row in rows(tmp_path / "out/objects.csv")] == areas
    assert np.asarray(Image.open(tmp_path / "out/a.png")).sum() == 100
    leaf = rows(tmp_path / "out/objects.csv")[1]
    expected = {
        "class": "'=leaf",
        "centre_x": "9.0",
        "bottom": "12",
        "confidence": "0.5",
        "unit": "",
    }
    assert expected.items() <= leaf.items()
    with pytest.raises(InputError, match="whole number"):
        label(tmp_path / "a.jpg", tmp_path / "out", MODEL, min_area=-1)


def on_map(crs, *transform):
    return lambda path: write_map(path, photo(), crs=crs, transform=rasterio.Affine(*transform))


def with_tifffile(**options):
    return lambda path: tifffile.imwrite(path, photo()[..., 0], **options)


@pytest.mark.parametrize(
    ("save", "area", "unit"),
    [
        (on_map("EPSG:32633", 0.3, 0, 5e5, 0, -0.3, 54e5), 9, "m²"),
        (on_map("EPSG:2263", 1, 0, 1e6, 0, -1, 2e5), 9.29, "m²"),  # in feet
        (on_map("EPSG:3857", 2, 0, 0, 0, -2, 8399738), 100.3, "m²"),  # at 60° north
        (on_map("EPSG:4326", 1e-5, 0, 10, 0, -1e-5, 60), 62.17, "m²"),
        (on_map("+proj=eqc +R=3396190", 2, 0, 0, 0, -2, 0), 400, "map units²"),  # on Mars
        (on_map(None, 2, 0, 0, 0, -2, 0), 400, "map units²"),
        (with_tifffile(imagej=True, resolution=(2, 4), metadata={"unit": "micron"}), 12.5, "µm²"),
        (with_tifffile(ome=True, metadata={"PhysicalSizeX": 2, "PhysicalSizeY": 3}), 600, "µm²"),
        (with_tifffile(resolution=(300, 300)), 0, ""),
    ],
)
def test_areas_in_the_files_own_units(tmp_path, save, area, unit):
    save(tmp_path / "a.tif")
    assert not errors(label(tmp_path / "a.tif", tmp_path / "out", MODEL, objects=True))
    leaf = rows(tmp_path / "out/objects.csv")[1]
    assert (float(leaf["physical_area"] or 0), leaf["unit"]) == (pytest.approx(area, 1e-3), unit)
    if area == 9:
        assert (leaf["map_x"], leaf["map_y"]) == ("500002.7", "5399997.9")


def test_objects_and_confidence_are_resumed_merged_and_never_stale(tmp_path):
    images, out = write(tmp_path / "in", dict.fromkeys(["a.jpg", "b.jpg"])), tmp_path / "out"
    both = {"objects": True, "confidence": True}
    label(images, tmp_path / "whole", MODEL, **both)
    label(images, out, MODEL)
    for name in "ab":
        assert made(label(images, out, MODEL, only=[images / f"{name}.jpg"], **both)) == []
    label(images, out, fixed_model(None, MODEL.classes), **both)
    label(images, out, MODEL)
    assert contents(out) == contents(tmp_path / "whole")
    np.testing.assert_array_equal(Image.open(out / "a.confidence.png"), 255 - 127 * LABELS)

    other = fixed_model(lambda image: LABELS, ["sand", "rock"])
    label(images / "a.jpg", out, other)
    assert {row["name"] for row in rows(out / "objects.csv")} == {"b"}
    label(images, out, other)
    assert list(contents(out)) == ["a.png", "b.png", "classes.csv", "images.csv"]


@pytest.mark.parametrize("name", ["objects.csv", "a.confidence.png"])
def test_a_users_file_is_kept(tmp_path, name):
    write(tmp_path, {"a.jpg": None, f"out/{name}": "mine"})
    outcomes = label(tmp_path / "a.jpg", tmp_path / "out", MODEL, objects=True, confidence=True)
    assert (made(outcomes), f"{name}: is kept" in errors(outcomes)[0]) == (["a.jpg"], True)
    assert (tmp_path / "out" / name).read_text() == "mine"


@pytest.mark.parametrize("options", [{}, {"objects": True}, {"format": "geojson"}])
def test_a_maps_confidence_is_a_map(tmp_path, options):
    (pixels := photo() | 1)[:, :3] = 0
    path = write_map(tmp_path / "a.tif", pixels, nodata=0)
    assert not errors(label(path, tmp_path / "out", MODEL, confidence=True, **options))
    with rasterio.open(path) as image, rasterio.open(tmp_path / "out/a.confidence.tif") as found:
        assert (found.crs, found.transform, found.nodata) == (image.crs, image.transform, 0)
        np.testing.assert_array_equal(found.read(1), (255 - 127 * LABELS) * (pixels[..., 0] > 0))
