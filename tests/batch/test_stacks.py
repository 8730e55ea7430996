import numpy as np
import pytest
import tifffile
from PIL import Image

import pyscene
from tests.batch.runs import contents, errors, label, made, rows
from tests.data.make import named
from tests.scenes import landscapes

PAGES = [image for image, _ in landscapes(5, seed=6)]


def write_stack(path, pages=PAGES):
    if path.suffix == ".tif":
        tifffile.imwrite(path, np.stack(pages), photometric="rgb")
    else:
        first, *rest = map(Image.fromarray, pages)
        first.save(path, save_all=True, append_images=rest)
    return path


@pytest.mark.parametrize("suffix", [".tif", ".gif", ".png"])
def test_each_page_gets_a_mask_and_is_resumed_alone(tmp_path, model, suffix):
    path, out = write_stack(tmp_path / f"stack{suffix}"), tmp_path / "out"
    outcomes = label(path, out, model, overlay=True)
    assert [outcome.output for outcome in outcomes] == [out / f"stack/000{i}.png" for i in range(5)]
    assert len(rows(out / "images.csv")) == 5
    with Image.open(path) as stack:
        for outcome in outcomes:
            stack.seek(outcome.frame)
            expected = model.label(np.array(stack.convert("RGB"))).labels
            np.testing.assert_array_equal(Image.open(outcome.output), expected)
    before = contents(out)
    outcomes[3].output.unlink()
    assert (len(made(label(path, out, model, overlay=True))), contents(out)) == (1, before)


def test_a_labelme_file_holds_its_page(tmp_path, model):
    assert not errors(
        label(write_stack(tmp_path / "a.tif"), tmp_path / "out", model, format="labelme")
    )
    data = pyscene.open_dataset(tmp_path / "out")
    np.testing.assert_array_equal(data[4].image, PAGES[4])
    assert (named(data, 4) == np.array(model.classes)[model.label(PAGES[4]).labels]).mean() > 0.99
