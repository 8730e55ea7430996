import pytest

from pyscene.data import open_dataset
from pyscene.errors import InputError
from tests.data.make import band_names, bands, write


def with_layers(root, image, mask, **layers):
    for name in ("a", "a_2"):
        files = {mask.format(name=name, tag=tag.strip("_")): layer for tag, layer in layers.items()}
        write(root, files | {image.format(name=name): None})
    return root


@pytest.mark.parametrize("top", [1, 255])
@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{name}.png", "masks/{name}_seg-{tag}-manual.png"),
        ("images/{name}.jpg", "masks/{tag}/{name}.png"),
        ("images/train/{name}.jpg", "masks/train/{tag}/{name}_x.tif"),
        ("images/{name}.jpg", "masks/{name}/{tag}.png"),
        ("images/{name}.jpg", "{tag}_masks/{name}.png"),
        ("{name}.tif", "{name}_{tag}.png"),
    ],
)
def test_the_class_is_what_differs_in_the_path(tmp_path, image, mask, top):
    data = open_dataset(
        with_layers(tmp_path, image, mask, axon=bands(top, 0, 0), myelin=bands(0, top, 0))
    )
    assert (len(data), data.notes) == (2, [])
    assert band_names(data) == band_names(data, 1) == ["axon", "myelin", "background"]


def test_a_class_may_be_missing_from_an_image(tmp_path):
    with_layers(
        tmp_path,
        "images/{name}.jpg",
        "masks/{name}_{tag}.png",
        axon=bands(1, 0, 0),
        myelin=bands(0, 1, 0),
    )
    (tmp_path / "masks/a_axon.png").unlink()
    assert band_names(open_dataset(tmp_path, undrawn="unlabelled")) == ["", "myelin", ""]


def test_masks_that_overlap_are_two_opinions_or_nested_classes(tmp_path):
    with_layers(
        tmp_path,
        "images/{name}.jpg",
        "masks/{tag}/{name}.png",
        cup=bands(1, 0, 0),
        disc=bands(1, 1, 0),
    )
    with pytest.raises(InputError, match="--masks.*--layout per-class"):
        open_dataset(tmp_path)
    assert band_names(open_dataset(tmp_path, layout="per-class")) == ["cup", "disc", "background"]
    assert len(open_dataset(tmp_path, masks="masks/cup")) == 2


def test_numbered_masks_are_objects_or_classes(tmp_path):
    with_layers(
        tmp_path,
        "images/{name}.jpg",
        "masks/{name}/{tag}.png",
        _0=bands(1, 0, 0),
        _1=bands(0, 1, 0),
    )
    with pytest.raises(InputError, match="--instances or --layout per-class"):
        open_dataset(tmp_path)
    assert band_names(open_dataset(tmp_path, instances=True))[:2] == ["foreground"] * 2
    assert band_names(open_dataset(tmp_path, classes="cup,disc"))[:2] == ["cup", "disc"]


def test_the_mask_of_a_missing_image_is_no_class(tmp_path):
    files = {"masks/a_mask.png": bands(255, 0), "masks/a_2_mask.png": bands(0, 255)}
    write(tmp_path, files | {"images/a.jpg": None, "images/b.jpg": None})
    data = open_dataset(write(tmp_path, {"masks/b_mask.png": bands(0, 255)}))
    assert data.classes == ("background", "foreground")


@pytest.mark.parametrize("mask", ["masks/{kind}/{name}.png", "masks/{name}_{kind}.png"])
def test_binary_masks_under_two_words_are_two_classes_or_one(tmp_path, mask):
    for name, kind in ("a", "crack"), ("b", "spall"):
        write(
            tmp_path, {f"images/{name}.jpg": None, mask.format(name=name, kind=kind): bands(0, 255)}
        )
    with pytest.raises(InputError, match=r"crack, spall.*--layout per-class.*--instances"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, layout="per-class").classes == ("background", "crack", "spall")
    assert len(open_dataset(tmp_path, instances=True)) == 2


@pytest.mark.parametrize(
    ("folders", "values", "layout", "classes"),
    [
        (("crack", "spall"), (255, 255), "folders", ("background", "foreground")),
        (("batch1", "batch2"), (255, 255), None, ("background", "foreground")),
        (("crack", "spall"), (1, 2), None, ("0", "1", "2")),
    ],
)
def test_folders_of_masks_that_are_no_classes(tmp_path, folders, values, layout, classes):
    for name, folder, value in zip("ab", folders, values, strict=True):
        write(tmp_path, {f"images/{name}.jpg": None, f"masks/{folder}/{name}.png": bands(0, value)})
    assert open_dataset(tmp_path, layout=layout).classes == classes


def test_masks_named_by_hashes_are_objects(tmp_path):
    masks = {
        f"a/masks/{'9f3c' * 8}.png": bands(0, 255, 0),
        f"a/masks/{'d41e' * 8}.png": bands(0, 0, 255),
    }
    write(tmp_path, {"a/images/a.png": None, "b/images/b.png": None} | masks)
    with pytest.raises(InputError, match="--instances"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, instances=True).classes == ("background", "foreground")


@pytest.mark.parametrize("tags", [("mask", "mask_1"), ("cat_0f3a9c1e", "cat_b27d04aa")])
def test_a_second_object_is_no_second_class(tmp_path, tags):
    layers = zip(tags, (bands(255, 0, 0), bands(0, 255, 0)), strict=True)
    write(tmp_path, {"a.png": None} | {f"a_{tag}.png": mask for tag, mask in layers})
    with pytest.raises(InputError, match="objects or classes"):
        open_dataset(tmp_path)
    data = open_dataset(tmp_path, instances=True)
    assert band_names(data) == ["foreground", "foreground", "background"]
