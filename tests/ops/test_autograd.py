"""The differentiable operators under torch's modes, tracers and transforms."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from pyscene import ops
from tests.ops.cases import same_bits


def labels(x):
    return torch.arange(len(x)) % 3


CALLS = {
    "pairwise_hinge": lambda x: ops.pairwise_hinge_loss(x, labels(x)),
    "pyramid_pool": lambda x: ops.pyramid_pool(x[None, None]),
}
pytestmark = pytest.mark.parametrize("name", CALLS)


@pytest.fixture
def x():
    return (torch.randn(9, 4) / 2).requires_grad_()


def with_gradient(function, x):
    result = function(x)
    return result, torch.autograd.grad(result.square().sum(), x)[0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_gradients(name, x, mode):
    public = CALLS[name]
    with mode():
        result = public(x)
    assert not result.requires_grad
    same_bits(result, public(x))


def test_checkpointing(name, x):
    public = CALLS[name]
    again = with_gradient(lambda x: checkpoint(public, x, use_reentrant=False), x)
    same_bits(again, with_gradient(public, x))


def test_the_profiler_and_tracers_see_the_operator(name, x):
    public = CALLS[name]
    with torch.autograd.profiler.profile() as profile:
        public(x.detach())
    assert f"pyscene::{name}" in [event.name for event in profile.function_events]
    traced = make_fx(lambda x: with_gradient(public, x))(x)
    same_bits(traced(x * 2), with_gradient(public, x * 2))


def test_fake_tensors(name, x):
    public = CALLS[name]
    with FakeTensorMode() as mode:
        fakes = with_gradient(public, mode.from_tensor(x))
    assert [fake.shape for fake in fakes] == [real.shape for real in with_gradient(public, x)]


def test_vmap_loses_no_gradient(name, x):
    public = CALLS[name]
    batch = torch.stack([x, x * 2])
    looped = with_gradient(lambda batch: torch.stack([public(each) for each in batch]), batch)
    same_bits(with_gradient(torch.vmap(public), batch), looped)


def test_forward_mode_is_refused_only_for_a_tangent(name, x):
    public = CALLS[name]
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(public, (x.detach(),), (torch.ones_like(x),))
    with torch.autograd.forward_ad.dual_level():
        inside = public(x)
    same_bits(inside, public(x))


def test_vmap_over_another_argument(name, x):
    public, weights = CALLS[name], torch.tensor([1.0, 2.0])
    mapped = with_gradient(lambda x: torch.vmap(lambda w: public(x) * w)(weights), x)
    looped = with_gradient(lambda x: torch.stack([public(x) * w for w in weights]), x)
    torch.testing.assert_close(mapped, looped)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trace", [lambda f, x: make_fx(f)(x), torch.jit.trace])
def test_a_graph_traced_without_gradients_has_them_later(name, x, trace):
    traced = trace(CALLS[name], x.detach())
    same_bits(with_gradient(traced, x), with_gradient(CALLS[name], x))
