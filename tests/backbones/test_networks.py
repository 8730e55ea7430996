import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pyscene.backbones import CELL, NETWORKS, ContextNetwork
from pyscene.backbones.convnet import folded
from pyscene.model.heads import ConvNetHeads, Metric
from pyscene.training import PRESETS

FROM_SCRATCH = [name for name, preset in PRESETS.items() if preset.settings.network in NETWORKS]


def build(preset, classes=5, **changes):
    torch.manual_seed(0)
    settings = PRESETS[preset].changed(**changes).settings
    return NETWORKS[settings.network](classes, **settings.architecture).eval()


def images(height=48, width=64):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(20, 120, (1, 3, height, width), dtype=torch.uint8, generator=generator)


@pytest.mark.parametrize("preset", FROM_SCRATCH)
def test_there_is_one_output_for_each_cell(preset):
    network = build(preset)
    assert network(network.inputs(images())).shape == (1, 5, 6, 8)


@pytest.mark.parametrize("preset", ["paper", "paper-2015"])
def test_the_dense_network_gives_each_65_pixel_patch_its_own_result(preset):
    network = build(preset)
    inputs = network.inputs(images())
    dense = network.layers(inputs)
    assert (inputs.shape[1], dense.shape[1]) == (4, 64)
    for row, column in [(0, 0), (2, 5), (5, 7)]:
        patch = inputs[..., row * CELL :, column * CELL :][..., :65, :65]
        torch.testing.assert_close(network.layers(patch)[0, :, 0, 0], dense[0, :, row, column])


@pytest.mark.parametrize(("preset", "side"), [("paper", 65), ("context", 46)])
def test_a_patch_has_the_papers_size_and_is_centred_on_its_cell(preset, side):
    network = build(preset)
    inputs = network.inputs(images(128, 128)).requires_grad_()
    network(inputs)[0, :, 8, 8].sum().backward()
    seen = network.without_margin(inputs.grad)[0].abs().sum(dim=(0, 1)).nonzero()[:, 0]
    assert seen[-1] - seen[0] + 1 == side
    assert abs((seen[0] + seen[-1]) / 2 - (8 * CELL + 3.5)) <= 0.5


def test_input_is_contrast_normalised_and_knows_its_distance_from_the_centre():
    network = build("paper")
    planes = network.prepare(images(33, 33))
    torch.testing.assert_close(network.prepare(images(33, 33) * 2 + 9), planes)
    assert planes[0, :3].mean() == pytest.approx(0, abs=1e-5)
    assert planes[0, :3].std() == pytest.approx(1, abs=1e-3)
    assert planes[0, 3, 16, 16] == pytest.approx(0, abs=1e-6)
    assert planes[0, 3, 0, 16] == pytest.approx(1)


@pytest.mark.parametrize("preset", FROM_SCRATCH)
def test_folding_changes_nothing_even_with_negative_scales(preset):
    network = build(preset)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.weight)
            nn.init.normal_(module.running_mean, std=0.1)
    heads = ConvNetHeads(network, Metric(network, 2, 16)).eval()
    found, expected = (
        one(one.trunk()(images()), images(), 2)[:3]
        for one in (folded(heads, torch.device("cpu")), heads)
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("classes", "shared"), [(8, True), (8, False), (33, False)])
@pytest.mark.parametrize("preset", ["context", "context-multiscale"])
def test_context_adds_under_one_percent_of_weights(preset, classes, shared):
    networks = (build(preset, classes, context=flag, shared_stage=shared) for flag in (False, True))
    plain, context = (sum(p.numel() for p in network.parameters()) for network in networks)
    assert plain < context < 1.01 * plain


@pytest.mark.parametrize("scales", [2, 3])
def test_the_pyramid_is_that_of_the_whole_input(scales):
    network = build("context", scales=scales)
    image = inputs = network.inputs(images())
    for level, found in enumerate(network.stages.pyramid(inputs)):
        expected, image = image, F.avg_pool2d(image, 2)
        if level < scales - 1:
            expected = expected - F.interpolate(image, scale_factor=2, mode="bilinear")
        spare = (expected.shape[-1] - found.shape[-1]) // 2
        torch.testing.assert_close(found, F.pad(expected, [-spare] * 4))


@pytest.mark.parametrize("scales", [1, 3])
def test_context_maps_lie_over_what_they_show(scales):
    """Symmetric filters give symmetric maps of a symmetric image, unless a level is shifted."""
    network = build("context", scales=scales)
    for weights in network.parameters():
        if weights.ndim == 4:
            weights.data += weights.flip(2, 3)
    maps = network.context_maps(images() + images().flip(2, 3))
    assert maps.shape == (1, 5, 12, 16)
    torch.testing.assert_close(maps, maps.flip(2, 3))
    torch.testing.assert_close(maps.sum(dim=1), torch.ones(1, 12, 16))


def test_true_context_is_the_label_at_the_centre_of_what_the_learner_sees():
    network = ContextNetwork(3, scales=3).eval()
    stages, inputs = network.stages, network.inputs(images(64, 64)).requires_grad_()
    columns = torch.arange(inputs.shape[-1]).expand(1, *inputs.shape[-2:])
    levels = zip(stages.pyramid(inputs), stages.true_contexts(columns), strict=True)
    for index, (level, truth) in enumerate(levels):
        scores = stages.learner(level)
        assert scores.shape[-2:] == truth.shape[-2:]
        (gradient,) = torch.autograd.grad(scores[0, :, 4, 4].sum(), inputs, retain_graph=True)
        seen = gradient.abs().sum(dim=(0, 1, 2)).nonzero()[:, 0]
        assert abs((seen[0] + seen[-1]) / 2 - truth[0, 4, 4]) <= 1.5 * 2**index


@pytest.mark.parametrize("preset", FROM_SCRATCH)
def test_a_network_labels_as_it_trained_once_its_statistics_have_settled(preset):
    network = build(preset)
    ramp = torch.linspace(0, 130, 128).byte()  # so that the levels of a pyramid differ
    inputs = network.inputs(torch.cat([images(128, 128) + ramp, images(128, 128)]))
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    trained = network.train()(inputs)
    assert (network.eval()(inputs) - trained).norm() < 0.02 * trained.norm()
