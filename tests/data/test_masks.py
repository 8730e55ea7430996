import io

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo
from scipy import ndimage

from pyscene.data import open_dataset, palette
from pyscene.data.colors import voc_color
from pyscene.errors import InputError
from pyscene.export.mask import write_mask
from tests.data.make import (
    BLACK,
    BLUE,
    GREEN,
    RED,
    WHITE,
    band_names,
    bands,
    named,
    paletted,
    photo,
    with_masks,
    write,
    write_map,
)

COLOR_TABLE = "roof 200 20 20\nlawn 20 200 20\npool 20 20 200\n"


def test_palette_indices_are_the_classes(tmp_path):
    same_grey = [BLACK, (255, 0, 0), (0, 130, 0)]
    data = open_dataset(with_masks(tmp_path, paletted(bands(2, 0, 1), same_grey)))
    np.testing.assert_array_equal(data[0].labels, bands(2, 0, 1))
    assert (data.classes, data.colors) == (("0", "1", "2"), tuple(same_grey))


def test_indices_that_share_a_colour_stay_apart(tmp_path):
    masks = [paletted(bands(0, index), [BLACK, RED, RED]) for index in (1, 2)]
    data = open_dataset(with_masks(tmp_path, *masks))
    assert [band_names(data, index, 2) for index in (0, 1)] == [["0", "1"], ["0", "2"]]
    assert len(set(data.colors)) == 3


def test_palettes_that_an_optimiser_reordered(tmp_path):
    with_masks(tmp_path, paletted(bands(0, 1), [RED, GREEN]), paletted(bands(0, 1), [GREEN, BLUE]))
    with pytest.raises(InputError, match=r"palettes disagree.*0\.png.*1\.png.*--classes"):
        open_dataset(tmp_path)
    data = open_dataset(tmp_path, classes={RED: "roof", GREEN: "lawn", BLUE: "pool"})
    assert band_names(data, 1, 2) == ["lawn", "pool"]
    assert band_names(open_dataset(tmp_path, classes={0: "a", 1: "b"}), 1, 2) == ["a", "b"]


@pytest.mark.parametrize("alpha", [(), (255,), (128,), (0,)])
def test_colours_with_and_without_a_table(tmp_path, alpha):
    red, green, blue = (color + alpha for color in (RED, GREEN, BLUE))
    data = open_dataset(with_masks(tmp_path, bands(red, green, red), bands(blue, red, blue)))
    assert data.classes == ("#1414c8", "#14c814", "#c81414")
    assert band_names(data, 1) == ["#1414c8", "#c81414", "#1414c8"]

    data = open_dataset(write(tmp_path, {"classes.txt": COLOR_TABLE}))
    assert (data.classes, data.colors) == (("roof", "lawn", "pool"), (RED, GREEN, BLUE))
    assert band_names(data, 1) == ["pool", "roof", "pool"]


def test_a_transparent_layer_is_not_black_paint(tmp_path):
    with_masks(tmp_path, bands((0, 0, 0, 0), (0, 0, 0, 255), (*RED, 255)))
    assert band_names(open_dataset(tmp_path)) == ["background", "#000000", "#c81414"]
    assert band_names(open_dataset(tmp_path, undrawn="unlabelled")) == ["", "#000000", "#c81414"]


def test_ids_saved_as_rgb_are_ids(tmp_path):
    data = open_dataset(with_masks(tmp_path, np.dstack([bands(0, 2, 255)] * 3), bands(1, 2, 2)))
    assert [band_names(data, index) for index in (0, 1)] == [["0", "2", ""], ["1", "2", "2"]]


def test_grey_paint_is_a_colour(tmp_path):
    with_masks(tmp_path, bands(BLACK, (100, 100, 100), WHITE))
    assert band_names(open_dataset(tmp_path)) == ["#000000", "#646464", "#ffffff"]
    data = open_dataset(tmp_path, classes={WHITE: "snow", "#646464": "rock"})
    assert band_names(data) == ["background", "rock", "snow"]


@pytest.mark.parametrize(
    "mask",
    [bands(0, 255), bands(0, 1, dtype=bool), bands(BLACK, WHITE), bands(0, 65535, dtype=np.uint16)],
    ids=["grey", "1-bit", "rgb", "16-bit"],
)
@pytest.mark.parametrize(
    ("table", "classes"),
    [
        (None, ("background", "foreground")),
        ("crack", ("background", "crack")),
        ("wall\ncrack", ("wall", "crack")),
        ("0 wall\n1 crack", ("wall", "crack")),
    ],
)
def test_black_and_white_are_two_classes(tmp_path, mask, table, classes):
    data = open_dataset(with_masks(tmp_path, mask, np.zeros_like(mask), table=table))
    assert data.classes == classes
    np.testing.assert_array_equal(data[0].labels, bands(0, 1))
    assert not data[1].labels.any()


def test_255_is_unlabelled_beside_small_ids_in_any_file(tmp_path):
    data = open_dataset(with_masks(tmp_path, bands(0, 255, 0), bands(0, 1, 2)))
    assert (data.classes, data.unlabelled) == (("0", "1", "2"), "id 255")
    assert band_names(data) == ["0", "", "0"]


def test_evenly_spread_greys_are_all_classes(tmp_path):
    assert band_names(open_dataset(with_masks(tmp_path, bands(0, 127, 255)))) == ["0", "127", "255"]


def test_a_table_can_name_255(tmp_path):
    data = open_dataset(with_masks(tmp_path, bands(0, 1, 255), table="0 a\n1 b\n255 c"))
    assert band_names(data) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("ids", "dtype", "suffix"),
    [
        ((0, 7, 26), np.uint8, "png"),
        ((255, 300, 40_000), np.uint16, "png"),
        ((0, 256, 1000), np.uint16, "tif"),
        ((3, 70_000, 2**30), np.int32, "tif"),
        ((0, 7, 26), np.float32, "tif"),
    ],
)
def test_each_id_is_one_class_in_every_file(tmp_path, ids, dtype, suffix):
    masks = bands(ids[2], ids[0], dtype=dtype), bands(ids[1], ids[2], dtype=dtype)
    data = open_dataset(with_masks(tmp_path, *masks, suffix=suffix))
    assert data.classes == tuple(map(str, ids))
    np.testing.assert_array_equal([s.labels for s in data], [bands(2, 0), bands(1, 2)])


def test_ids_agree_across_splits(tmp_path):
    files = {"img_dir/train/a.jpg": None, "ann_dir/train/a.png": bands(0, 7)}
    write(tmp_path, files | {"img_dir/val/a.jpg": None, "ann_dir/val/a.png": bands(7, 26)})
    assert open_dataset(tmp_path, "train").classes == ("0", "7", "26")
    np.testing.assert_array_equal(open_dataset(tmp_path, "val")[0].labels, bands(1, 2))


@pytest.mark.parametrize(
    ("ids", "table", "options", "expected"),
    [
        ((0, 2, 255), "a b c d", {}, ["a", "c", ""]),
        ((0, 7, 26), "a b c", {}, ["a", "b", "c"]),
        ((1, 3, 3), "a b c", {}, ["a", "c", "c"]),
        ((0, 1, 1), "a", {}, ["background", "a", "a"]),
        ((0, 1, 3), "a b c", {"unlabelled": 0}, ["", "a", "c"]),
        ((0, 1, 2), "void a b c", {"unlabelled": 0}, ["", "a", "b"]),
        ((0, 1, 2), "unlabeled a b", {}, ["", "a", "b"]),
        ((0, 1, 2), "a b c", {"unlabelled": "B"}, ["a", "", "c"]),
        ((0, 1, 99), "a b", {"unlabelled": [99]}, ["a", "b", ""]),
        ((0, 1, 2), "background a b", {"undrawn": "unlabelled"}, ["", "a", "b"]),
        ((0, 1, 2), None, {"undrawn": "unlabelled"}, ["", "1", "2"]),
        ((0, 255, 255), None, {"unlabelled": 0}, ["", "foreground", "foreground"]),
    ],
)
def test_names_meet_their_ids(tmp_path, ids, table, options, expected):
    with_masks(tmp_path, bands(*ids), table=table and table.replace(" ", "\n"))
    assert band_names(open_dataset(tmp_path, **options)) == expected


@pytest.mark.parametrize(
    ("masks", "table", "options", "message"),
    [
        ([bands(0, 1, 2)], "a\nb", {}, "classes.txt: names 2 classes.*--unlabelled 0"),
        ([bands(0, 1, 2)], "a\nb\nc", {"unlabelled": 0}, "'a' could be id 0 or id 1"),
        ([bands(0, 1, 3)], "a\nb\nc", {}, "ids run from 0 to 3"),
        ([bands(0, 9)], "0 a\n1 b", {}, r"0\.png: has id 9, which .*classes\.txt"),
        ([bands(RED, WHITE)], COLOR_TABLE, {}, r"0\.png: has colour #ffffff"),
        ([bands(RED, GREEN)], "a\nb", {}, "which colour is which class"),
        (
            [bands(RED, GREEN), bands(0, 1)],
            None,
            {},
            r"1\.png holds ids but .*0\.png holds colours",
        ),
        ([bands(0, 1, dtype=bool), bands(0, 1, 2)], None, {}, "1-bit"),
        ([photo()], None, {}, "like a photo"),
        ([bands(0, 1)], None, {"unlabelled": "#ff0000"}, "takes an id"),
        ([bands(0, 1)], None, {"unlabelled": "void"}, "'void' is none of 0, 1"),
    ],
)
def test_doubt_gets_a_message(tmp_path, masks, table, options, message):
    with pytest.raises(InputError, match=message):
        open_dataset(with_masks(tmp_path, *masks, table=table), **options)


@pytest.mark.parametrize("table", [None, COLOR_TABLE])
@pytest.mark.parametrize("resample", ["BILINEAR", "BICUBIC", "LANCZOS"])
def test_blended_edges_are_unlabelled_and_counted(tmp_path, caplog, table, resample):
    large = Image.new("RGB", (400, 300), RED)
    ImageDraw.Draw(large).ellipse((40, 40, 300, 250), GREEN)
    ImageDraw.Draw(large).rectangle((201, 0, 400, 150), BLUE)
    mask = np.asarray(large.resize((180, 130), Image.Resampling[resample]))
    write(with_masks(tmp_path, mask, table=table), {"images/0.jpg": photo(0, 130, 180)})
    data = open_dataset(tmp_path)
    assert sorted(data.colors) == sorted([RED, GREEN, BLUE])
    blended = ~(mask[..., None, :] == data.colors).all(-1).any(-1)
    np.testing.assert_array_equal(data[0].labels < 0, blended)
    assert f"{blended.sum():,} blended pixels" in caplog.text


@pytest.mark.parametrize("width", [1, 2])
def test_an_even_line_of_blend_is_no_class(tmp_path, width):
    mask = bands(RED, GREEN)
    mask[:, 17 : 17 + width] = (110, 110, 20)
    mask[3, 3] = (1, 2, 250)
    data = open_dataset(with_masks(tmp_path, mask))
    assert len(data.classes) == 2
    assert (data[0].labels < 0).sum() == 24 * width + 1


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_smoothed_black_and_white_is_two_classes(tmp_path, mode):
    mask = bands(0, 255)
    mask[:, 17] = np.arange(1, 241, 10)
    data = open_dataset(with_masks(tmp_path, Image.fromarray(mask).convert(mode)))
    assert data.classes == ("background", "foreground")
    assert data[0].labels[0, 16:19].tolist() == [0, -1, 1]


def test_black_and_white_that_was_once_a_jpeg_is_two_classes(tmp_path):
    mask = bands(0, 255)
    mask[:4, :4], mask[:4, -4:], mask[:, 17] = 1, 254, 90
    data = open_dataset(with_masks(tmp_path, mask))
    assert data.classes == ("background", "foreground")
    assert (data[0].labels < 0).sum() == 16 + 16 + 24


def test_a_stack_of_pages_is_no_mask_of_one_image(tmp_path):
    with_masks(tmp_path, bands(0), suffix="tif")
    page = Image.fromarray(bands(0, 1))
    page.save(tmp_path / "masks/0.tif", save_all=True, append_images=[page])
    with pytest.raises(InputError, match=r"0\.tif: has 2 pages, but its image .* has 1"):
        open_dataset(tmp_path)


def test_jpeg_masks_need_a_colour_table(tmp_path):
    with_masks(tmp_path, bands(RED, GREEN, BLUE), suffix="jpg")
    for classes in (None, ["a", "b", "c"]):
        with pytest.raises(InputError, match=r"0\.jpg: is a JPEG.*--classes"):
            open_dataset(tmp_path, classes=classes)
    labels = open_dataset(write(tmp_path, {"classes.txt": COLOR_TABLE}))[0].labels
    assert ((labels == bands(0, 1, 2)) | (labels == -1)).all()
    assert (labels >= 0).mean() > 0.85


def test_grey_jpeg_masks(tmp_path):
    with_masks(tmp_path, bands(0, 255, 0), suffix="jpg")
    data = open_dataset(tmp_path, classes={WHITE: "crack"})
    assert band_names(data) == ["background", "crack", "background"]


@pytest.mark.parametrize(
    ("paper", "first", "second", "options"),
    [(255, 0, 1, {}), (0, 1, 2, {"unlabelled": 0}), (WHITE, RED, BLUE, {"unlabelled": WHITE})],
)
def test_scribbles_one_pixel_wide_survive(tmp_path, paper, first, second, options):
    mask = bands(paper)
    mask[5, 3:30], mask[8:22, 20] = first, second
    data = open_dataset(with_masks(tmp_path, mask), **options)
    assert sorted(np.bincount(data[0].labels.ravel() + 1)) == [14, 27, 24 * 36 - 41]
    assert data[0].labels[0, 0] == -1


def test_different_sizes_name_both_files_and_sizes(tmp_path):
    data = open_dataset(with_masks(tmp_path, bands(0, 1)[:20, :30]))
    with pytest.raises(InputError, match=r"masks/0\.png is 30×20, .*images/0\.jpg is 36×24"):
        data[0]


def test_too_many_ids_are_refused(tmp_path):
    with pytest.raises(InputError, match="5,000 classes is over the limit"):
        open_dataset(with_masks(tmp_path, np.arange(5000, dtype=np.uint16).reshape(50, 100)))


@pytest.mark.parametrize(("count", "mode"), [(2, "P"), (255, "P"), (256, "I;16"), (700, "I;16")])
@pytest.mark.parametrize("ids", [(0, -1, 0), (-1, 0, 1), (-2, -2, 0)])
def test_written_masks_read_back_unchanged(tmp_path, count, mode, ids):
    classes, colors = tuple(f"été {i}" for i in range(count)), palette(count)
    labels = bands(*(count - 1 if i == -2 else i for i in ids), dtype=int)
    write_mask(write(tmp_path, {"images/a.jpg": None}) / "masks/a.png", labels, classes, colors)
    with Image.open(tmp_path / "masks/a.png") as mask:
        assert mask.mode == mode
    data = open_dataset(tmp_path)
    assert (data.classes, data.colors) == (classes, colors)
    np.testing.assert_array_equal(data[0].labels, labels)


def test_a_written_mask_whose_palette_an_editor_packed(tmp_path):
    path = write(tmp_path, {"images/a.jpg": None}) / "masks/a.png"
    write_mask(path, bands(0, 2), ["x", "y", "z"], [RED, GREEN, BLUE])
    with Image.open(path) as mask:
        (info := PngInfo()).add_text("pyscene", mask.info["pyscene"])
    paletted(bands(0, 1), [RED, BLUE]).save(path, pnginfo=info)
    assert band_names(open_dataset(tmp_path), count=2) == ["x", "z"]


def test_masks_from_a_model_that_gained_a_class_and_from_another(tmp_path):
    write(tmp_path, {"images/a.jpg": None, "images/b.jpg": None})
    write_mask(tmp_path / "masks/a.png", bands(0, 1), ["x", "y"], [RED, GREEN])
    write_mask(tmp_path / "masks/b.png", bands(2, 2), ["x", "y", "z"], [RED, GREEN, BLUE])
    assert (named(open_dataset(tmp_path), 1) == "z").all()
    write_mask(tmp_path / "masks/b.png", bands(0, 1), ["y", "x"], [RED, GREEN])
    with pytest.raises(InputError, match="models with different classes"):
        open_dataset(tmp_path)


def test_a_dataset_says_which_names_and_colours_are_its_own(tmp_path):
    data = open_dataset(with_masks(tmp_path / "a", paletted(bands(0, 1), [RED, GREEN])))
    assert data.unnamed == data.own_colors == {"0", "1"}
    data = open_dataset(with_masks(tmp_path / "b", bands(0, 1), table="background\nb"))
    assert (data.unnamed, data.own_colors, data.undrawn_background) == (set(), set(), False)
    assert open_dataset(with_masks(tmp_path / "c", bands((0,) * 4, (*RED, 255)))).undrawn_background


def discs(*values, radius=3):
    """A disc of each value on 0."""
    mask, (y, x) = bands(0, dtype=np.array(values).dtype), np.indices((24, 36))
    for index, value in enumerate(values):
        mask[np.hypot(y - 4 - index // 4 * 8, x - 4 - index % 4 * 9) <= radius] = value
    return mask.astype(np.uint8) if max(values) < 256 else mask.astype(np.uint16)


def soft(mask, sigma=1.0):
    return np.rint(ndimage.gaussian_filter(mask.astype(float), sigma)).astype(np.uint8)


def once_a_jpeg(mask):
    Image.fromarray(mask).save(stream := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(stream))


BLOB = np.where(np.hypot(*np.indices((24, 36)) - 12) < 9, 255, 0).astype(np.uint8)


@pytest.mark.parametrize(
    "stray",
    [
        bands(90, 255),
        bands(0, 1, 2),
        bands(RED, WHITE),
        bands(0, 128, 255),
        bands(300, 7, dtype="u2"),
    ],
)
def test_one_odd_file_among_soft_masks_is_named_and_skipped(tmp_path, stray):
    data = open_dataset(with_masks(tmp_path, *[soft(BLOB)] * 4, stray))
    assert (data.classes, len(data)) == (("background", "foreground"), 4)
    assert data[0].labels[12, [12, 21, 35]].tolist() == [1, -1, 0]
    assert any("4.png: is not black and white" in note for note in data.notes)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([BLOB] * 3 + [bands(0, 90, 255)], r"3\.png: is not black and white.*--classes"),
        ([BLOB] * 3 + [bands(BLACK, RED)], r"3\.png: is not black and white"),
        ([BLOB, BLOB // 255] * 2, r"1\.png holds 0 and 1, but .*0\.png holds 0 and 255"),
        ([bands(0, 1, 2)] * 3 + [soft(BLOB)], r"3\.png: has soft edges"),
        ([bands(0, 1, 2)] * 3 + [photo()[..., 0]], r"3\.png: has \d+ colours, like a photo"),
        ([bands(0, 1, 255), bands(0, 999, dtype="u2")], r"0\.png: has 8 bits.*1\.png has id 999"),
        ([soft(np.kron(bands(0, 1, 2, 3) | discs(255), np.ones((9, 9))))], "has soft edges"),
        ([bands(0, 76, 150, 255)], "255 could be a class.*--unlabelled 255.*--classes"),
        ([soft(discs(255, 255), 3)], "threshold"),
    ],
)
def test_masks_with_two_readings_are_a_problem(tmp_path, masks, message):
    with pytest.raises(InputError, match=message):
        open_dataset(with_masks(tmp_path, *masks))


@pytest.mark.parametrize(
    ("masks", "options", "expected"),
    [
        ([bands(0, 90, 255)] + [BLOB] * 3, {"classes": "a,b,c"}, ["a", "b", "c"]),
        ([bands(0, 90, 255)] + [BLOB] * 3, {"unlabelled": 255}, ["0", "90", ""]),
        ([bands(0, 128, 255)] + [BLOB] * 3, {}, ["0", "128", "255"]),
        ([bands(0, 255, 0), BLOB // 255], {"classes": {0: "a", 1: "b", 255: "b"}}, ["a", "b", "a"]),
        ([bands(96, 97, 255)], {}, ["96", "97", ""]),
        ([np.dstack([bands(96, 97, 255)] * 3)], {}, ["96", "97", ""]),
        ([bands(85, 170, 255)], {}, ["85", "170", "255"]),
        ([bands(85, 170, 255)], {"classes": {1: "a", 2: "b", 3: "c"}}, ["a", "b", "c"]),
    ],
)
def test_what_settles_the_meaning_of_255(tmp_path, masks, options, expected):
    assert band_names(open_dataset(with_masks(tmp_path, *masks), **options)) == expected


def test_ids_that_were_stretched_to_white(tmp_path):
    data = open_dataset(with_masks(tmp_path, bands(51, 102, 153, 204, 255), suffix="tif"))
    np.testing.assert_array_equal(data[0].labels, bands(0, 1, 2, 3, 4))


@pytest.mark.parametrize("suffix", ["png", "gif"])
@pytest.mark.parametrize("table", [None, "wall\ncrack"])
@pytest.mark.parametrize("blur", [soft, lambda mask: soft(mask, 2), once_a_jpeg])
def test_soft_masks_are_two_classes(tmp_path, blur, table, suffix):
    masks = [blur(np.kron(mask, np.ones((4, 4), np.uint8))) for mask in (BLOB, BLOB[:, ::-1])]
    write(with_masks(tmp_path, *masks, table=table, suffix=suffix), {"images/0.jpg": masks[0]})
    data = open_dataset(tmp_path)
    assert len(data.classes) == 2
    np.testing.assert_array_equal(
        data[0].labels, np.select([masks[0] == 0, masks[0] == 255], [0, 1], -1)
    )


@pytest.mark.parametrize("ids", [(0, 128, 255), (0, 7, 26)])
def test_greys_that_were_resized_smoothly_keep_their_classes(tmp_path, ids):
    large = np.where(BLOB, ids[2], bands(*ids[:2])).astype(np.uint8)
    mask = soft(np.kron(large, np.ones((3, 3), np.uint8)))
    assert open_dataset(with_masks(tmp_path, mask)).classes == tuple(map(str, ids))


def test_a_thin_class_between_black_and_white_is_no_blend(tmp_path):
    mask = bands(0, 255)
    mask[:, 17:19] = 128
    np.testing.assert_array_equal(open_dataset(with_masks(tmp_path, mask))[0].labels, mask // 127)


def test_a_thin_colour_that_the_table_lacks_is_a_problem(tmp_path):
    mask = bands(RED, GREEN)
    mask[5, 2:30] = WHITE
    with pytest.raises(InputError, match="has colour #ffffff"):
        open_dataset(with_masks(tmp_path, mask, table=COLOR_TABLE))


def test_white_paint_on_a_layer_that_is_clear_over_white(tmp_path):
    with_masks(tmp_path, bands((*WHITE, 0), (*WHITE, 255), (*RED, 255)))
    assert band_names(open_dataset(tmp_path)) == ["background", "#ffffff", "#c81414"]


def test_a_gif_of_ids_whose_palette_is_packed(tmp_path):
    with_masks(tmp_path, bands(0, 2, 2), bands(0, 1, 2), table="0 a\n1 b\n2 c", suffix="gif")
    assert band_names(open_dataset(tmp_path)) == ["a", "c", "c"]


@pytest.mark.parametrize(
    "masks",
    [
        [discs(*range(1, 13))],
        [discs(*range(1, 6)), discs(1, 2, 3)],
        [discs(*range(26_001, 26_010))],
        [discs(1, 2), discs(1), discs(0)],
        [discs(1, 2, 3), discs(1, 2), discs(2, 1)],
        [discs(11, 12), discs(13, 14), discs(15, 16)],
        [discs(85, 170, 255), discs(127, 255)],
        [np.array([BLACK, RED, BLUE], np.uint8)[discs(*ids)] for ids in ((1, 2), (1,))],
        [paletted(discs(*ids), [BLACK, RED, BLUE]) for ids in ((1, 2), (1,))],
        [np.array([BLACK, *palette(9)], np.uint8)[discs(*range(1, 10))]],
        [paletted(discs(*range(1, 10)), [BLACK, *palette(9)])],
    ],
)
def test_a_value_for_each_object_is_a_problem_that_instances_settles(tmp_path, masks):
    with pytest.raises(InputError, match=r"0\.png: each of its values .*--instances"):
        open_dataset(with_masks(tmp_path, *masks))
    data = open_dataset(tmp_path, instances=True)
    assert data.classes == ("background", "foreground")
    np.testing.assert_array_equal(data[0].labels, np.atleast_3d(masks[0]).any(2))
    assert open_dataset(tmp_path, instances=True, classes=["cell"]).classes[1] == "cell"


def test_two_large_objects_with_a_void_border_may_be_instances(tmp_path):
    mask = bands(0, 255, *[1] * 7, 255, *[2] * 7, 0)
    mask[:2] = 0
    with pytest.raises(InputError, match="--instances"):
        open_dataset(with_masks(tmp_path, mask, np.where(mask == 2, 0, mask)))


@pytest.mark.parametrize(
    ("masks", "is_noted"),
    [
        ([discs(1, 2), discs(2, 1)], True),
        ([discs(1, 2), discs(2), discs(1), discs(1, 3)], True),
        ([discs(1, 1, 2), discs(1, 1)], False),
        ([discs(1) + discs(1, radius=1.5), discs(1)], False),
        ([bands(0, 1, 2), bands(0, 1)], False),
    ],
    ids=["as many in each", "not counted off", "two of one", "one within another", "stuff"],
)
def test_a_few_regions_that_are_classes(tmp_path, masks, is_noted):
    data = open_dataset(with_masks(tmp_path, *masks))
    assert data.classes[:3] == ("0", "1", "2")
    assert any("--instances" in note for note in data.notes) == is_noted


def test_objects_may_be_more_than_classes_can(tmp_path):
    mask = np.arange(5000, dtype=np.uint16).reshape(50, 100)
    write(with_masks(tmp_path, mask), {"images/0.jpg": photo(0, 50, 100)})
    np.testing.assert_array_equal(open_dataset(tmp_path, instances=True)[0].labels, mask > 0)


def with_map(root, mask, **options):
    write_map(root / "images/0.tif", photo())
    write_map(root / "masks/0.tif", np.atleast_3d(mask), **options)
    return root


@pytest.mark.parametrize(
    ("nodata", "dtype", "marked"),
    [
        (0, "u1", True),
        (99, "i2", True),
        (np.nan, "f4", True),
        (np.nan, "f8", False),
        (-3.4e38, "f4", False),
        (2**32 - 1, "u4", False),
        (1e20, "f4", True),
    ],
)
def test_nodata_is_unlabelled(tmp_path, nodata, dtype, marked):
    with_map(tmp_path, bands(nodata, 1, 2, dtype=dtype), nodata=nodata if marked else None)
    data = open_dataset(tmp_path)
    assert (data.classes, band_names(data)) == (("1", "2"), ["", "1", "2"])


def test_nodata_of_zero_among_names(tmp_path):
    with_map(tmp_path, bands(0, 255, 255), nodata=0)
    assert band_names(open_dataset(tmp_path)) == ["", "foreground", "foreground"]
    assert band_names(open_dataset(tmp_path, undrawn="background"))[0] == "background"
    with_map(tmp_path, bands(0, 1, 2), nodata=0)
    assert band_names(open_dataset(tmp_path, classes="a,b")) == ["", "a", "b"]
    with pytest.raises(InputError, match="'a' could be id 0 or id 1"):
        open_dataset(tmp_path, classes="a,b,c")


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("i8", {}),
        ("u8", {}),
        ("f8", {}),
        ("i1", {}),
        ("u1", {"nbits": 2}),
        ("u1", {"nbits": 4}),
        ("u1", {"photometric": "miniswhite"}),
        ("u2", {"compress": "zstd", "tiled": True}),
    ],
)
def test_the_ids_of_a_tiff_are_its_stored_samples(tmp_path, dtype, options):
    with_map(tmp_path, bands(0, 1, 3, dtype=dtype), **options)
    with rasterio.open(tmp_path / "masks/0.tif", "r+") as file:
        file.build_overviews([2])
    assert band_names(open_dataset(tmp_path)) == ["0", "1", "3"]


def test_true_is_the_foreground_in_a_tiff_of_booleans(tmp_path):
    tifffile.imwrite(with_map(tmp_path, BLOB) / "masks/0.tif", BLOB > 0)
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].labels, BLOB > 0)


def test_a_label_raster_is_put_on_the_grid_of_its_image(tmp_path):
    def grid(east=0, north=0, size=0.3):
        return rasterio.Affine(size, 0, 5e5 + east, 0, -size, 54e5 + north)

    with_map(tmp_path, bands(0, 1, 2), transform=grid(east=3.6))
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].labels, bands(-1, 0, 1, dtype=int))
    with_map(tmp_path, bands(0, 1, 2)[::2, ::2], transform=grid(size=0.6))
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].labels, bands(0, 1, 2))
    # The same zone, with the false northing of the southern hemisphere.
    with_map(tmp_path, BLOB, transform=grid(north=1e7), crs="EPSG:32733")
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].labels, BLOB > 0)
    with_map(tmp_path, BLOB, transform=grid(east=30))
    with pytest.raises(InputError, match=r"masks/0\.tif: .* covers no part of .*images/0\.tif"):
        open_dataset(tmp_path)[0]


@pytest.mark.parametrize(
    ("name", "options"),
    [("0.webp", {"quality": 95}), ("0.avif", {"quality": 95}), ("0.tif", {"compression": "jpeg"})],
)
def test_other_lossy_masks_are_read_as_jpegs_are(tmp_path, name, options):
    (write(tmp_path, {"images/0.jpg": None}) / "masks").mkdir()
    Image.fromarray(bands(RED, GREEN, BLUE)).save(tmp_path / "masks" / name, **options)
    with pytest.raises(InputError, match=f"{name}: is .*compression changes.*--classes"):
        open_dataset(tmp_path)
    data = open_dataset(write(tmp_path, {"classes.txt": COLOR_TABLE}))
    assert band_names(data) == ["roof", "lawn", "pool"]


def test_a_stack_with_a_stack_of_masks_is_a_sample_for_each_page(tmp_path):
    pages = {
        "images": [photo(i)[..., 0] for i in range(5)],
        "masks": [bands(0, i) for i in range(5)],
    }
    for folder, stack in pages.items():
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / "a.tif", np.array(stack))
    data = open_dataset(tmp_path)
    assert data.names == tuple(f"a/000{page}" for page in range(5))
    np.testing.assert_array_equal([sample.image[..., 0] for sample in data], pages["images"])
    np.testing.assert_array_equal([sample.labels for sample in data], pages["masks"])
    tifffile.imwrite(tmp_path / "masks/a.tif", BLOB)
    with pytest.raises(InputError, match=r"images/a\.tif: is a stack of 5 pages"):
        open_dataset(tmp_path)[0]


def test_a_palette_in_another_order_than_the_table_goes_by_colour(tmp_path):
    mask = bands(0, 1, 2)
    mask[0, 0] = 3
    with_masks(tmp_path, paletted(mask, [BLUE, RED, GREEN, (9, 9, 9)]), table=COLOR_TABLE)
    assert band_names(open_dataset(tmp_path)) == ["pool", "roof", "lawn"]


def test_soft_colours_that_were_reduced_to_a_palette(tmp_path):
    share = soft(BLOB)[..., None] / 255
    mask = Image.fromarray(np.rint(share * RED + (1 - share) * GREEN).astype(np.uint8))
    assert open_dataset(with_masks(tmp_path, mask.quantize())).colors == (GREEN, RED)


def test_a_translucent_layer_in_a_tiff(tmp_path):
    with_masks(tmp_path, bands((0, 0, 0, 0), (*RED, 128), (*BLUE, 128)), suffix="tif")
    assert band_names(open_dataset(tmp_path)) == ["background", "#c81414", "#1414c8"]


@pytest.mark.parametrize("table", [None, "0 wall\n1 crack", "0 wall\n255 crack"])
@pytest.mark.parametrize(("black", "white"), [(0, 255), (1, 255), (0, 254)])
def test_soft_masks_whose_black_or_white_is_a_little_off(tmp_path, black, white, table):
    mask = soft(BLOB).clip(black, white)
    mask[0, -2:] = 0, 255
    data = open_dataset(with_masks(tmp_path, mask, table=table))
    assert (len(data.classes), data[0].labels[12, [12, 21, 35]].tolist()) == (2, [1, -1, 0])


@pytest.mark.parametrize("colors", [(BLACK, WHITE), (WHITE, BLACK)])
def test_white_is_the_foreground_in_a_palette_of_black_and_white(tmp_path, colors):
    ids = bands(colors.index(BLACK), colors.index(WHITE))
    data = open_dataset(with_masks(tmp_path, paletted(ids, colors), suffix="gif"))
    assert band_names(data, count=2) == ["background", "foreground"]


def test_white_needs_a_name_where_a_table_has_several_objects(tmp_path):
    with_masks(tmp_path, bands(0, 255), table="background\ncrack\nspall")
    with pytest.raises(InputError, match="which class is white"):
        open_dataset(tmp_path)
    assert band_names(open_dataset(tmp_path, unlabelled=255), count=2) == ["background", ""]


@pytest.mark.parametrize(
    ("colors", "table"),
    [
        ([RED, GREEN, BLUE], COLOR_TABLE),
        ([WHITE, BLACK, BLUE], "roof #ffffff\nlawn #000000\npool #1414c8"),
        ([voc_color(i) for i in (1, 2, 4)], "background\nroof\nlawn\npath\npool"),
    ],
)
def test_colour_masks_that_were_converted_to_grey(tmp_path, colors, table):
    with_masks(tmp_path, Image.fromarray(bands(*colors)).convert("L"), table=table)
    assert band_names(data := open_dataset(tmp_path)) == ["roof", "lawn", "pool"]
    assert any("greys are read as" in note for note in data.notes)


def test_255_is_the_foreground_under_imagejs_inverting_palette(tmp_path):
    with_masks(tmp_path, paletted(bands(0, 255), [(255 - i,) * 3 for i in range(256)]))
    assert band_names(open_dataset(tmp_path), count=2) == ["background", "foreground"]
