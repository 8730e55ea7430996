"""Resuming, the rule against overwriting and the limit on size, for each format and option."""

from types import SimpleNamespace

import pytest
import rasterio
from PIL import Image

from pyscene.errors import InputError
from tests.batch.runs import contents, errors, label
from tests.batch.test_stacks import write_stack
from tests.batch.test_videos import MODEL, write_video
from tests.data.make import photo, write, write_map

ALL = {"overlay": True, "objects": True, "confidence": True, "min_area": 3}
KINDS = ["png", "cvat", "coco", "labelme", "yolo", "geojson"]


def edit(path):
    if path.suffix == ".png":
        picture = Image.open(path)
        picture.putpixel((0, 0), 1 + (picture.getpixel((0, 0)) == 1))
        picture.save(path)
    elif path.suffix in (".json", ".geojson"):
        path.write_text('{"checked": true, ' + path.read_text()[1:])
    else:
        path.write_bytes(path.read_bytes() + b"\n")


@pytest.mark.parametrize("kind", KINDS)
def test_each_file_is_made_again_if_missing_and_kept_if_changed(tmp_path, kind):
    folder, out = write(tmp_path / "in", {"a.jpg": None}), tmp_path / "out"
    write_map(folder / "map.tif", photo())
    write_stack(folder / "stack.tif", [photo(1), photo(2)])
    write_video(folder / "clip.mp4", 2)
    assert not errors(label(folder, out, MODEL, format=kind, **ALL))
    whole = contents(out)
    for name in list(whole)[::2]:
        (out / name).unlink()
    for name in (name for name in whole if name.endswith(".yolo.json")):
        (out / name).write_bytes(whole[name])  # a YOLO file's only proof that it is ours
    assert not errors(label(folder, out, MODEL, format=kind, **ALL))
    assert contents(out) == whole

    shared = [name for name in whole if name in ("data.yaml", "coco.json", "cvat.zip")]
    for name in whole.keys() - shared:
        if not name.startswith(".masks"):
            edit(out / name)
    edited = {name: text for name, text in contents(out).items() if text != whole[name]}
    assert errors(label(folder, out, MODEL, format=kind, **ALL | {"min_area": 4}))
    assert edited.items() <= contents(out).items()
    for name in shared:
        edit(out / name)
        with pytest.raises(InputError, match=f"{name}: is kept"):
            label(folder, out, MODEL, format=kind)


@pytest.mark.parametrize(
    "options", [*({"format": kind} for kind in KINDS[1:]), {"objects": True}, {"min_area": 9}]
)
def test_what_needs_the_whole_mask_refuses_a_vast_image_by_its_header(tmp_path, options):
    layout = {"count": 3, "dtype": "uint8", "tiled": True, "sparse_ok": True}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(2, -2)}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 20_000, 20_000, **layout, **place).close()
    tiled = SimpleNamespace(**vars(MODEL) | {"tiled": True})
    (error,) = errors(label(tmp_path / "a.tif", tmp_path / "out", tiled, **options))
    assert "is over the limit of 175 megapixels" in error
