import pytest
from PIL import Image

from pyscene.data import palette
from pyscene.errors import InputError
from pyscene.export import overlay
from pyscene.export.mask import write_mask
from pyscene.export.picture import check_picture_path, save_picture
from tests.data.make import bands, photo

PICTURE = Image.fromarray(photo())


@pytest.mark.parametrize("name", ["a.png", "a.JPG"])
def test_a_picture_replaces_an_earlier_one(tmp_path, name):
    save_picture(PICTURE, tmp_path / name)
    save_picture(PICTURE.resize((5, 7)), tmp_path / name)
    assert Image.open(tmp_path / name).size == (5, 7)


def edited(path):
    save_picture(PICTURE, path)
    Image.open(path).rotate(90).save(path)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("photo.jpg", PICTURE.save),
        ("mask.png", lambda path: write_mask(path, bands(0, 1), ["a", "b"], palette(2))),
        ("a.overlay.jpg", lambda path: overlay.save(path, PICTURE, {})),
        ("edited.png", edited),
    ],
)
def test_a_picture_replaces_nothing_else(tmp_path, name, make):
    make(path := tmp_path / name)
    before = path.read_bytes()
    for attempt in (check_picture_path, lambda path: save_picture(PICTURE, path)):
        with pytest.raises(InputError, match=f"{name}: is kept"):
            attempt(path)
    assert path.read_bytes() == before
