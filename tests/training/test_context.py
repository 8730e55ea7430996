import numpy as np
import pytest
import torch
import torch.nn.functional as F

import pyscene
from pyscene.model.container import select
from pyscene.training import trainer
from pyscene.training.cache import FeatureCache
from tests.scenes import LANDSCAPE, QUICK, landscapes

TRAIN, TEST = landscapes(12), landscapes(4, seed=1)


def fit(data=TRAIN, **changes):
    options = QUICK | {"preset": "context", "widths": (16, 16, 32)} | changes
    return pyscene.fit(data, classes=LANDSCAPE, **options)


def stage(path, name):
    return trainer.saved_state(FeatureCache(path), name)


@pytest.mark.parametrize(("shared", "first"), [(True, "dependent.0"), (False, "learner.0")])
def test_the_second_stage_freezes_the_learner_and_nothing_else(shared, first, tmp_path):
    fit(shared_stage=shared, checkpoint=(path := tmp_path / "run"))
    before, after = stage(path, "Context learner"), stage(path, "Dependent features")
    weights = [name for name in before if name.startswith("weights.")]
    learner = f"weights.layers.0.{first}.", "weights.layers.0.learner."
    kept = [name for name in weights if torch.equal(before[name], after[name])]
    assert kept == [name for name in weights if name.startswith(learner)]


def test_the_predictor_gets_as_many_steps_as_the_plain_networks(tmp_path):
    for context in (False, True):
        fit(
            context=context,
            epochs=15,
            batch_size=2,
            crop=8,
            epoch_patches=1,
            checkpoint=tmp_path / str(context),
        )
    steps = [
        stage(tmp_path / "True", name)["step"] for name in ("Dependent features", "Fine-tuning")
    ]
    assert sum(steps) == stage(tmp_path / "False", "Classifier")["step"]


def test_true_context_alone_is_enough_to_label_blank_images(tmp_path):
    blank = [(np.zeros_like(image), labels) for image, labels in TRAIN]
    fit(blank, true_context=1, learning_rate=0.02, checkpoint=(path := tmp_path / "run"))
    network = pyscene.backbones.ContextNetwork(3, widths=(16, 16, 32), shared_stage=True).eval()
    network.load_state_dict(select(stage(path, "Dependent features"), "weights."))

    labels = torch.tensor(TEST[0][1]).long().T[None]  # no training image has this layout
    inputs = network.inputs(torch.zeros(1, 3, *labels.shape[1:]))
    (truth,) = network.stages.true_contexts(F.pad(labels, [network.margin // 2] * 4, value=-1))
    one_hot = F.one_hot(truth + 1, 4)[..., 1:].permute(0, 3, 1, 2).float()
    features, _ = network.stages.features_and_contexts(inputs, [one_hot])
    found = network.classifier(network.layers[1](features)).argmax(dim=1)
    assert (found == labels[:, 4::8, 4::8]).float().mean() > 0.8


def test_plain_sgd_learns_without_batch_normalisation(tmp_path):
    model = fit(batch_norm=False, optimizer="sgd", learning_rate=0.02, weight_decay=0)
    model.save(tmp_path / "model.safetensors")
    loaded = pyscene.load(tmp_path / "model.safetensors")
    assert not any("norm" in name for name in loaded.state.heads.state_dict())
    assert pyscene.evaluate(loaded.with_settings(vote_weight=0), TEST).class_accuracy > 0.75
