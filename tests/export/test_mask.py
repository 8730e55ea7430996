import numpy as np
import pytest
from PIL import Image

from pyscene.errors import InputError
from pyscene.export.mask import write_mask
from tests.batch.runs import contents
from tests.data.make import RED, bands, paletted, photo, write


@pytest.mark.parametrize("content", [photo(), paletted(bands(0, 1), [RED, RED]), "notes"])
def test_saving_a_result_replaces_no_photo_and_no_drawn_mask(tmp_path, model, content):
    before = contents(write(tmp_path, {"a.png": content}))
    with pytest.raises(InputError, match="a.png: is kept"):
        model.label(photo()).save(tmp_path / "a.png")
    assert contents(tmp_path) == before


def test_saving_a_result_replaces_an_empty_file_or_an_earlier_result(tmp_path, model):
    (tmp_path / "a.png").touch()
    for height in (20, 30):
        (result := model.label(photo(0, height))).save(tmp_path / "a.png")
        np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), result.labels)


def test_only_a_drawn_mask_replaces_a_drawn_mask(tmp_path, model):
    for labels in (bands(0, 1), bands(1, 2)):
        write_mask(tmp_path / "a.png", labels, model.classes, model.colors, drawn=True)
    with pytest.raises(InputError, match="a.png: is kept"):
        model.label(photo()).save(tmp_path / "a.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "a.png"), labels)
