"""The results of stacks and videos are datasets, in every format."""

import shutil

import numpy as np
import pytest

from pyscene import evaluate_masks, open_dataset
from tests.batch.runs import errors, label
from tests.batch.test_stacks import write_stack
from tests.batch.test_videos import MODEL, lamp, write_video
from tests.data.make import named, write


def picture(number):
    return np.dstack([255 * lamp(number)] * 3)


def assert_lamps(data, numbers):
    assert (len(data), data.notes) == (len(numbers), [])
    for index, number in enumerate(numbers):
        np.testing.assert_array_equal(data[index].image[..., 0] > 128, lamp(number))
        np.testing.assert_array_equal(named(data, index) == "lamp", lamp(number))


@pytest.mark.parametrize("kind", ["png", "cvat", "coco", "labelme", "yolo", "geojson"])
def test_each_page_and_frame_meets_its_labels(tmp_path, kind):
    folder, out = write(tmp_path / "in", {"b.png": picture(9)}), tmp_path / "out"
    write_video(folder / "a.mp4", 3)
    write_stack(folder / "b.tif", [picture(5), picture(6)])
    write_stack(folder / "c.gif", [picture(7), picture(8)])
    write_video(folder / "day/a.mkv", 3)
    assert not errors(label(folder, out, MODEL, format=kind, overlay=True, confidence=True))
    data = open_dataset(out / "cvat.zip" if kind == "cvat" else out, images=folder)
    assert_lamps(data, [0, 1, 2, 9, 5, 6, 7, 8, 0, 1, 2])


def test_a_few_frames_are_enough_even_without_the_videos_name(tmp_path, model):
    video, out = write_video(tmp_path / "a.mp4"), tmp_path / "out"
    label(video, out, MODEL)
    (few := tmp_path / "few").mkdir()
    for number in (3, 10):
        shutil.copy(out / f"a/frame_{number:06}.png", few)
    assert_lamps(data := open_dataset(few, images=video), [3, 10])
    assert evaluate_masks(out, data).pixel_accuracy == 1
    model.add(few, images=video)
    assert "lamp" in model.classes
