"""Several datasets as one."""

import pytest

from pyscene.data import as_dataset, open_dataset
from pyscene.errors import InputError
from tests.data.make import BLACK, RED, band_names, bands, labelme, photo, shape, write

THIRD = [(0, 0), (11, 23)]


def masked(root, table, **images):
    for name, (seed, *ids) in images.items():
        write(root, {f"images/{name}.png": photo(seed), f"masks/{name}.png": bands(*ids)})
    return write(root, {"classes.txt": table} if table else {})


def drawn(root, label):
    return write(root, {"c.png": photo(9), "c.json": labelme("c.png", shape(label, THIRD))})


def everything(data):
    return {name: band_names(data, index) for index, name in enumerate(data.names)}


def test_classes_match_by_name_and_the_later_mask_wins(tmp_path):
    first = masked(tmp_path / "1", "road\ncar", a=(0, 0, 0, 1), b=(1, 1, 1, 1))
    second = masked(tmp_path / "2", "bus\nCar\nroad", renamed=(0, 0, 1, 2), b=(2, 2, 2, 2))
    data = as_dataset([first, open_dataset(second)])
    assert data.classes == ("road", "car", "bus")
    assert everything(data) == {"a": ["bus", "car", "road"], "b": ["car"] * 3, "2/b": ["road"] * 3}
    assert everything(as_dataset([second, first]))["renamed"] == ["road", "road", "Car"]


@pytest.mark.parametrize(
    ("table", "options", "rest"),
    [
        ("road\ncar", {}, ""),
        ("background\ncar", {}, "background"),
        ("road\ncar", {"undrawn": "background"}, "background"),
    ],
)
def test_undrawn_pixels_add_no_background(tmp_path, table, options, rest):
    paths = [masked(tmp_path / "1", table, a=(0, 0, 1)), drawn(tmp_path / "2", "bus")]
    assert everything(as_dataset(paths, **options))["c"] == ["bus", rest, rest]


@pytest.mark.parametrize("order", [1, -1])
def test_bare_ids_take_the_names_of_the_others(tmp_path, order):
    paths = [
        masked(tmp_path / "1", "road\ncar", a=(0, 0, 1)),
        masked(tmp_path / "2", "", b=(1, 0, 1, 1)),
    ]
    assert everything(as_dataset(paths[::order]))["b"] == ["road", "car", "car"]
    masked(tmp_path / "2", "", b=(1, 0, 1, 2))
    with pytest.raises(InputError, match="--classes"):
        as_dataset(paths[::order])
    data = as_dataset(paths[::order], classes="bus,van,tram")
    assert everything(data) == {"a": ["road", "car", "car"], "b": ["bus", "van", "tram"]}


def test_each_dataset_takes_the_options_that_it_needs(tmp_path):
    first = masked(tmp_path / "1", "", a=(0, 0, 1, 7))
    files = {
        "labelmap.txt": "background:0,0,0::\ncar:200,20,20::",
        "SegmentationClass/n.png": bands(RED, BLACK, BLACK),
    }
    paths = [first, write(tmp_path / "task", files)]
    new = write(tmp_path / "new", {"n.png": photo(5), "a.png": photo(6)})
    data = as_dataset(paths, images=new, classes="road,car", unlabelled=7)
    assert everything(data) == {"a": ["road", "car", ""], "n": ["car", "", ""]}
    assert (data[0].image == photo(0)).all()
    with pytest.raises(InputError, match="split: none of these datasets needs it"):
        as_dataset([first, first], split="val")
