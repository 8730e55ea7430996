import numpy as np
import pytest
import torch

import pyscene
from pyscene.model.decoder import Decoder
from pyscene.training import trainer
from pyscene.training.optimizer import Optimizer
from pyscene.training.pretrained.decoder import segmentation_loss
from tests.scenes import landscapes, paint

CLASSES, COLORS = ["sky", "ground", "wire"], [(110, 160, 240), (60, 140, 50), (30, 30, 30)]
YELLOW = (250, 230, 20)


def wires(count, seed=0):
    """Landscapes with lines two pixels wide, where a cell has eight."""
    rng, pairs = np.random.default_rng(seed), []
    for _, labels in landscapes(count, seed):
        labels = labels % 2
        for place in rng.integers(0, 62, 2):
            labels[:, place : place + 2] = 2
        pairs.append((paint(labels, COLORS, rng), labels))
    return pairs


@pytest.fixture(scope="module")
def options(tiny):
    return tiny | {"classes": CLASSES, "short_side": 112, "decoder_steps": 1500, "device": "cpu"}


@pytest.fixture(scope="module", params=[0, 1.75], ids=["whole", "tiles"])
def fitted(request, options):
    return pyscene.fit(wires(8), scale=request.param, **options)


@pytest.fixture
def decoding(fitted):
    return pyscene.Model(fitted.state, "cpu")


def test_lines_thinner_than_a_cell_are_found_and_the_estimate_foretells_it(decoding, tmp_path):
    decoding.save(tmp_path / "mine")
    loaded, test = pyscene.load(tmp_path / "mine", "cpu"), wires(4, seed=1)
    iou = pyscene.evaluate(loaded, test).per_class["wire"].iou
    assert iou > 0.85
    assert decoding.held_out["wire"] == pytest.approx(iou, abs=0.2)
    assert pyscene.evaluate(loaded.with_settings(decode=False), test).per_class["wire"].iou < 0.6
    assert loaded.digest == decoding.digest
    result = loaded.label(test[0][0])
    np.testing.assert_array_equal(result.labels, result.probabilities.argmax(axis=0))
    np.testing.assert_allclose(result.probabilities.sum(axis=0), 1, atol=1e-4)
    probabilities, _ = loaded.segmenter()(torch.tensor(test[0][0]).permute(2, 0, 1)[None])
    assert (probabilities[0].argmax(dim=0).numpy() == result.labels).mean() > 0.99


def test_pieces_are_decoded_without_seams(decoding, monkeypatch):
    image = np.tile(wires(1, seed=1)[0][0], (2, 3, 1))
    whole = decoding.label(image)
    monkeypatch.setattr("pyscene.inference.probability_map.DECODER_COLUMNS", 5)
    monkeypatch.setattr("pyscene.inference.strategies.STRIP_VALUES", 1)
    pieces = decoding.label(image)
    assert (pieces.labels == whole.labels).mean() > 0.999
    if decoding.tiled:
        strips = decoding.label_strips(lambda top, bottom: image[top:bottom], image.shape[:2])
        np.testing.assert_array_equal(np.vstack([strip[1] for strip in strips]), pieces.labels)


def test_true_masks_do_no_harm_and_a_new_class_is_found_explained_and_taken_back(decoding):
    test, digest = wires(4, seed=1), decoding.digest
    before = pyscene.evaluate(decoding, test).per_class
    names = decoding.add(wires(6, seed=2), CLASSES)
    after = pyscene.evaluate(decoding, test).per_class
    assert all(after[name].iou > before[name].iou - 0.02 for name in CLASSES)
    decoding.remove(names)
    assert decoding.digest == digest

    names = decoding.add(landscapes(4, seed=3, ball=YELLOW), ["sky", "ground", "sun"])
    image, truth = landscapes(1, seed=4, ball=YELLOW)[0]
    result = decoding.label(image)
    assert ((result.labels == 3) == (truth == 2)).mean() > 0.97
    row, column = np.argwhere(truth == 2).mean(axis=0).astype(int)
    votes = result.explain(row, column).votes
    assert (votes[0].label, votes[0].image in names) == ("sun", True)
    sun = sum(vote.weight for vote in votes if vote.label == "sun")
    assert sun == pytest.approx(result.global_belief[3, row, column], abs=0.02)


def test_a_stroke_corrects_its_image_and_others_like_it(decoding, tmp_path):
    (image, truth), (other, other_truth) = landscapes(2, seed=5, ball=YELLOW)
    wanted = (np.bincount(decoding.label(image).labels[truth == 2]).argmax() + 1) % 3
    stroke = np.where((truth == 2) & (np.arange(64) % 4 == 0), wanted, -1)
    decoding.add([(image, stroke)], CLASSES)
    decoding.save(tmp_path / "mine")
    labels = pyscene.label(other, tmp_path / "mine").labels
    assert (labels[other_truth == 2] == wanted).mean() > 0.7
    assert (labels == other_truth)[other_truth < 2].mean() > 0.9


def test_a_resumed_decoder_equals_an_unbroken_one(options, tmp_path, monkeypatch):
    options, step, done = options | {"decoder_steps": 1}, Optimizer.step, []
    unbroken = pyscene.fit(wires(4), **options)

    def interrupted(optimizer, *arguments):
        done.extend([None] * (optimizer.config.optimizer == "muon"))
        monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", -1 if len(done) == 10 else 1e9)
        if len(done) == 15:
            raise KeyboardInterrupt
        step(optimizer, *arguments)

    monkeypatch.setattr(Optimizer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pyscene.fit(wires(4), checkpoint=tmp_path / "run", **options)
    assert pyscene.fit(wires(4), checkpoint=tmp_path / "run", **options).digest == unbroken.digest
    assert unbroken.settings.decode


def test_a_decoder_that_does_harm_is_dropped(options, monkeypatch):
    forward = Decoder.forward
    monkeypatch.setattr(Decoder, "forward", lambda *given: -50 * forward(*given))
    model = pyscene.fit(wires(4), **options | {"decoder_steps": 1})
    assert not model.settings.decode
    with pytest.raises(pyscene.InputError, match="fitted with a decoder"):
        model.with_settings(decode=True)


def test_the_loss_is_cross_entropy_plus_dice_over_the_labelled_pixels():
    generator, weights = torch.Generator().manual_seed(0), torch.tensor([1.0, 2, 3, 4])
    logits, labels = (
        torch.randn(2, 4, 50, generator=generator),
        torch.arange(100).view(2, 50) % 4 - 1,
    )
    found = logits.softmax(dim=1).mT[labels >= 0][:, :3]
    truth = torch.eye(3)[labels[labels >= 0]]
    dice = (2 * (found * truth).sum(0) + 1) / (found.sum(0) + truth.sum(0) + 1)
    entropy = torch.nn.functional.cross_entropy(logits, labels, weights, ignore_index=-1)
    torch.testing.assert_close(
        segmentation_loss(logits, labels, weights), entropy + 1 - dice.mean()
    )


def test_strokes_that_show_no_outline_still_give_thin_lines(options):
    dots = np.zeros((64, 64), bool)
    dots[4::12, 1::3] = True
    pairs = [(image, np.where(dots, labels, -1)) for image, labels in wires(3)]
    model = pyscene.fit(pairs, **options | {"decoder_steps": 600})
    assert pyscene.evaluate(model, wires(4, seed=1)).per_class["wire"].iou > 0.7
    assert model.held_out == {}
