"""Polygons beside rasters."""

import shutil

import numpy as np
import pytest
from rasterio.warp import transform_geom

from pyscene.data import as_dataset, open_dataset
from pyscene.errors import InputError
from tests.data.make import band_names, named, photo, write, write_map

UTM = "EPSG:32633"


def ring(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]


def polygon(*rings, crs=UTM):
    """Rings in the pixels of `write_map`, on the ground."""
    placed = [[(5e5 + 0.3 * x, 54e5 - 0.3 * y) for x, y in points] for points in rings]
    return transform_geom(UTM, crs, {"type": "Polygon", "coordinates": placed})


def collection(shapes, fields):
    records = [{title: values[i] for title, values in fields.items()} for i in range(len(shapes))]
    pairs = zip(shapes, records, strict=True)
    features = [{"type": "Feature", "geometry": s, "properties": p} for s, p in pairs]
    return {"type": "FeatureCollection", "features": features}


def save(path, shapes, fields, crs=UTM, **options):
    pyogrio, shapely = map(pytest.importorskip, ("pyogrio", "shapely"))
    wkb = shapely.to_wkb([shapely.geometry.shape(shape) for shape in shapes])
    columns = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
    pyogrio.raw.write(path, wkb, columns, [*fields], geometry_type="Polygon", crs=crs, **options)


def two_thirds(root, **fields):
    write_map(root / "scene.tif", photo())
    shapes = [polygon(ring(x, 0, x + 12, 24), crs="EPSG:4326") for x in (0, 12)]
    return write(root, {"training.geojson": collection(shapes, fields)})


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3035"])
@pytest.mark.parametrize("suffix", ["shp", "gpkg", "geojson"])
def test_any_format_in_any_crs_with_holes(tmp_path, suffix, crs):
    write_map(tmp_path / "d/scene.tif", photo())
    rings = [[ring(30, 2, 34, 5)], [ring(-9, -9, 20, 20), ring(4, 4, 8, 8)], [ring(90, 0, 99, 9)]]
    fields = {"id": [1, 2, 3], "cover": ["étang", "forest", "forest"]}
    save(tmp_path / f"d/training.{suffix}", [polygon(*r, crs=crs) for r in rings], fields, crs)
    expected = np.full((24, 36), "", "U9")
    expected[:20, :20], expected[4:8, 4:8], expected[2:5, 30:34] = "forest", "", "étang"
    archive = shutil.make_archive(str(tmp_path / "d"), "zip", tmp_path / "d")
    for path in (tmp_path / "d", archive, tmp_path / f"d/training.{suffix}"):
        np.testing.assert_array_equal(named(open_dataset(path)), expected)


def test_an_attribute_that_is_in_doubt_has_to_be_named(tmp_path):
    two_thirds(tmp_path, crop=["oat", "rye"], owner=["x", "y"], code=[7, 3])
    with pytest.raises(InputError, match="It has crop, owner, code. Name it with --attribute"):
        open_dataset(tmp_path)
    assert band_names(open_dataset(tmp_path, attribute="Crop")) == ["oat", "rye", ""]
    data = open_dataset(tmp_path, attribute="code", classes={3: "b", 7: "a"}, undrawn="background")
    assert band_names(data) == ["a", "b", "background"]
    assert open_dataset(tmp_path, attribute="code").unnamed == {"3", "7"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["foreground", "foreground", "background"]),
        ({"class": ["roof", None], "name": ["x", "y"]}, ["roof", "", "background"]),
    ],
)
def test_polygons_of_one_class_have_a_background(tmp_path, fields, expected):
    assert band_names(open_dataset(two_thirds(tmp_path, **fields))) == expected


def test_training_and_validation_polygons_on_one_scene(tmp_path):
    two_thirds(tmp_path, cover=["oat", "rye"])
    shape = polygon(ring(24, 0, 36, 24), crs="EPSG:4326")
    write(tmp_path, {"validation.geojson": collection([shape], {"cover": ["oat"]})})
    assert band_names(open_dataset(tmp_path, "train")) == ["oat", "rye", ""]
    assert band_names(open_dataset(tmp_path, "val")) == ["", "", "oat"]


def test_a_layer_for_each_class(tmp_path):
    write_map(tmp_path / "scene.tif", photo())
    for left, name in ((0, "oat"), (12, "rye")):
        save(tmp_path / "t.gpkg", [polygon(ring(left, 0, left + 12, 24))], {}, layer=name)
    with pytest.raises(InputError, match="--attribute layer"):
        open_dataset(tmp_path)
    assert band_names(open_dataset(tmp_path, attribute="layer")) == ["oat", "rye", ""]


def test_a_file_named_after_an_image_is_its_own_and_may_be_in_pixels(tmp_path):
    for name, left in (("a", 0), ("b", 12)):
        shape = {"type": "Polygon", "coordinates": [ring(left, 0, left + 12, 24)]}
        write(
            tmp_path,
            {f"{name}.jpg": None, f"{name}.geojson": collection([shape], {"class": ["x"]})},
        )
    data = open_dataset(tmp_path)
    assert [band_names(data, index).index("x") for index in (0, 1)] == [0, 1]


def test_polygons_that_miss_every_raster(tmp_path):
    write_map(tmp_path / "scene.tif", photo())
    save(tmp_path / "t.shp", [polygon(ring(0, 0, 9, 9))], {}, "EPSG:32632")
    with pytest.raises(InputError, match="lies on no image; is its CRS, EPSG:32632, right"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.shp", "<OGRVRTDataSource/>", "is not the .shp file"),
        ("t.gpkg", "<OGRVRTDataSource/>", "is not the .gpkg file"),
        ("t.gpkg", "SQLite format 3\0junk", "cannot be read"),
        ("t.shp", "\0\0\x27\x0a", "needs its .dbf and .shx"),
        ("t.geojson", "<OGRVRTDataSource/>", "not valid JSON"),
        (
            "t.geojson",
            {"features": [], "crs": {"type": "link", "properties": {"href": "x"}}},
            "no EPSG code",
        ),
        ("t.geojson", {"type": "Polygon", "coordinates": [[1, 2, 3]]}, "not valid GeoJSON"),
    ],
)
def test_a_file_is_only_what_its_name_says(tmp_path, name, content, message):
    pytest.importorskip("pyogrio")
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        open_dataset(write(tmp_path, {name: content, "a.jpg": None}))


def test_qupaths_classification_is_the_class(tmp_path):
    classes = [{"name": "Tumor", "color": [200, 0, 0]}, {"names": ["Tumor", "Positive"]}]
    two_thirds(tmp_path, objectType=["annotation"] * 2, name=["a", "b"], classification=classes)
    assert band_names(open_dataset(tmp_path)) == ["Tumor", "Tumor: Positive", ""]


def test_a_text_that_is_the_same_for_different_codes_may_be_no_class(tmp_path):
    with pytest.raises(InputError, match="--attribute"):
        open_dataset(two_thirds(tmp_path, surveyed=["May", "May"], lc=[1, 2]))
    assert open_dataset(two_thirds(tmp_path, kind=["roof", "roof"], id=[1, 2])).classes[1] == "roof"


@pytest.mark.parametrize("box", [(13.1, 12.1, 13.101, 12.101), (1, -20, 9, -1)])
def test_coordinates_that_are_no_pixels_do_not_leave_all_background(tmp_path, box):
    shape = {"type": "Polygon", "coordinates": [ring(*box)]}
    write(tmp_path, {"a.png": None, "a.geojson": collection([shape], {"class": ["roof"]})})
    with pytest.raises(InputError, match="a.geojson: no shape covers a pixel"):
        as_dataset(tmp_path)
