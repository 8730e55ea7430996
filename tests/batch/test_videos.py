import sys

import numpy as np
import pytest
from PIL import Image

from pyscene.data import open_dataset
from pyscene.data.tree import File
from pyscene.data.videos import read_frame
from pyscene.errors import InputError
from tests.batch.runs import contents, errors, label, made, rows
from tests.data.make import write
from tests.export.fixed import fixed_model

av = pytest.importorskip("av")

MODEL = fixed_model(lambda image: (image[..., 0] > 128).astype(int), ["night", "lamp"])


def lamp(number):
    labels = np.zeros((48, 64), np.uint8)
    labels[:16, 2 * number : 2 * number + 16] = 1
    return labels


def write_video(path, count=12, rotation=0, **options):
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream("mpeg4" if path.suffix == ".avi" else "libx264", 5)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = 64, 48, 10**6
        encoder.gop_size = 8
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(count):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(255 * lamp(number), "gray")))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".mkv", ".avi"])
def test_a_mask_for_each_frame_and_a_video_to_watch(tmp_path, suffix):
    path, out = write_video(tmp_path / f"in/clip{suffix}"), tmp_path / "out"
    outcomes = label(path.parent, out, MODEL, overlay=True, objects=True)
    assert (errors(outcomes), [outcome.frame for outcome in outcomes]) == ([], list(range(12)))
    for number in range(12):
        np.testing.assert_array_equal(Image.open(out / f"clip/frame_{number:06}.png"), lamp(number))
    lamps = [row for row in rows(out / "objects.csv") if row["class"] == "lamp"]
    assert [(int(row["frame"]), int(row["left"])) for row in lamps] == [
        (n, 2 * n) for n in range(12)
    ]
    with av.open(str(out / "clip.overlay.mp4")) as video:
        frames = list(video.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 5)
    tinted = 0.45 * 255 + 0.55 * np.array(MODEL.colors[1])
    assert frames[-1].to_ndarray(format="rgb24")[60, 240] == pytest.approx(tinted, abs=12)


@pytest.mark.parametrize("kind", ["png", "yolo", "cvat"])
def test_a_video_is_resumed_frame_by_frame(tmp_path, kind):
    path, out = write_video(tmp_path / "clip.mp4"), tmp_path / "out"
    label(path, out, MODEL, overlay=True, format=kind)
    before = contents(out)
    for gone in [*out.rglob("frame_00001*"), out / "clip.overlay.mp4"]:
        gone.unlink()
    assert len(made(label(path, out, MODEL, overlay=True, format=kind))) == 2
    assert contents(out) == before


def test_a_shorter_version_leaves_nothing_stale(tmp_path):
    for count in (12, 2):
        label(write_video(tmp_path / "a.mp4", count), tmp_path / "out", MODEL, overlay=count > 2)
    frames = ["a/frame_000000.png", "a/frame_000001.png"]
    present = [name for name in contents(tmp_path / "out") if not name.startswith("replaced-")]
    assert present == [*frames, "classes.csv", "images.csv"]


def test_results_beside_a_video_are_no_input_and_a_photo_keeps_its_name(tmp_path):
    write_video(write(tmp_path, {"a.jpg": None}) / "a.mov", 2)
    for anew in (3, 0):
        outcomes = label(tmp_path, tmp_path, MODEL, overlay=True, confidence=True)
        assert (errors(outcomes), len(outcomes), len(made(outcomes))) == ([], 3, anew)
    assert outcomes[0].output == tmp_path / "a.png"


def test_frames_come_back_from_labelme_files(tmp_path):
    label(write_video(tmp_path / "a.mp4", 3), tmp_path / "out", MODEL, format="labelme")
    data = open_dataset(tmp_path / "out")
    np.testing.assert_array_equal([one.labels for one in data], list(map(lamp, range(3))))
    np.testing.assert_array_equal(data[2].image[..., 0] > 128, lamp(2))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".mts"])
def test_frames_are_read_in_any_order(tmp_path, suffix):
    file = File.at(write_video(tmp_path / f"a{suffix}", 24))
    for number in [5, 6, 6, 23, 0, 17, 8, *np.random.default_rng(0).permutation(24).tolist()]:
        np.testing.assert_array_equal(read_frame(file, number)[..., 0] > 128, lamp(number))
    with pytest.raises(InputError, match="ends before frame 24"):
        read_frame(file, 24)
    np.testing.assert_array_equal(read_frame(file, 23)[..., 0] > 128, lamp(23))


def test_a_users_video_is_kept(tmp_path):
    mine = write_video(tmp_path / "out/a.overlay.mp4", 1).read_bytes()
    (error,) = errors(label(write_video(tmp_path / "a.mp4"), tmp_path / "out", MODEL, overlay=True))
    assert ("is kept" in error, (tmp_path / "out/a.overlay.mp4").read_bytes()) == (True, mine)


def test_a_phones_video_is_upright(tmp_path):
    path = write_video(tmp_path / "a.mp4", 2, rotation=-90)
    first, _ = label(path, tmp_path / "out", MODEL, overlay=True)
    with av.open(str(tmp_path / "out/a.overlay.mp4")) as video:
        shown = next(video.decode(video=0)).to_ndarray(format="rgb24")
    tinted = 0.45 * 255 + 0.55 * np.array(MODEL.colors[1])
    assert (shown.shape[1], shown[60, 320]) == (384, pytest.approx(tinted, abs=12))
    np.testing.assert_array_equal(Image.open(first.output), np.rot90(lamp(0), -1))


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_video_that_is_cut_off_is_named(tmp_path, name, options):
    path = write_video(tmp_path / name, 24, **options)
    path.write_bytes(path.read_bytes()[:-300])
    outcomes = label(path, tmp_path / "out", MODEL)
    assert 0 < len(made(outcomes)) < 24
    assert errors(outcomes)[0].startswith(f"{path}: the video is ")


@pytest.mark.parametrize("text", ["junk", "ffconcat version 1.0\nfile b.avi\n"])
def test_what_is_no_video_is_named(tmp_path, text, monkeypatch):
    monkeypatch.chdir(write_video(tmp_path / "b.avi").parent)
    write(tmp_path, {"a.mp4": text})
    assert errors(label("a.mp4", "out", MODEL)) == ["a.mp4: is not a readable video"]


def test_without_pyav_the_photos_are_still_labelled(tmp_path, monkeypatch):
    write_video(write(tmp_path / "in", {"a.jpg": None}) / "b.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    outcomes = label(tmp_path / "in", tmp_path / "out", MODEL)
    assert (made(outcomes), "pip install av" in errors(outcomes)[0]) == (["a.jpg"], True)
