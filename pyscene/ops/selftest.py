"""Runs each operator on a device beside its reference, for `pyscene info --check`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

from pyscene import ops
from pyscene.ops import reference, upsampling

Draw = Callable[..., Tensor]


def check(device: torch.device) -> Iterator[tuple[str, str | None]]:
    """Yields each operator's name, with what went wrong, or None if it matches its reference."""
    for name, test in _TESTS.items():
        try:
            for dtype in torch.float32, torch.float16, torch.bfloat16:
                test(partial(_draw, torch.Generator().manual_seed(0), device, dtype))
        except (AssertionError, RuntimeError) as error:
            yield name, f"in {dtype}: {' '.join(str(error).split())}"
        else:
            yield name, None


def _draw(seed: torch.Generator, device: torch.device, dtype: torch.dtype, *shape: int) -> Tensor:
    """Multiples of 2⁻¹⁰, whose squared distances are exact in float32, so neighbours are too.

    They are fine enough that the search's filter has to round them.
    """
    return (torch.randint(-170, 171, shape, generator=seed) / 1024).to(device, dtype)


def _exact(value: Any) -> Any:
    """As the reference takes it: on the CPU, and in float64."""
    if not isinstance(value, Tensor):
        return value
    return value.detach().cpu().double() if value.is_floating_point() else value.cpu()


def _index(keys: Tensor) -> ops.Index:
    index = ops.Index(keys[:-99])
    index.add(keys[-99:])
    return index


def _search(search: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]], draw: Draw) -> None:
    for q, n, d, k in (2, 9000, 40, 10), (140, 2000, 100, 50), (300, 200, 7, 3):
        queries, keys = draw(q, d), draw(n, d)
        distances, indices = search(queries, keys, k)
        expected, nearest = reference.knn(_exact(queries), _exact(keys), k)
        assert_close(indices.cpu(), nearest)
        assert_close(distances.cpu(), expected.float())


def _vote(vote: Callable[..., Tensor], draw: Draw) -> None:
    queries, keys = draw(70, 64), draw(5000, 64)
    arguments = {
        "key_labels": torch.arange(5000, device=keys.device) % 8 - 1,
        "num_classes": 7,
        "query_heights": draw(70) + 0.5,
        "key_heights": draw(5000) + 0.5,
        "ranges": torch.tensor([[3000, 4990], [5, 1100], [900, 1300]], device=keys.device),
    }
    exact = {name: _exact(value) for name, value in arguments.items()}
    expected = reference.knn_belief(_exact(queries), _exact(keys), **exact)
    assert_close(vote(queries, keys, **arguments).cpu(), expected.float(), rtol=1e-4, atol=1e-6)


def _compare_with_gradient(name: str, x: Tensor, *arguments: Any) -> None:
    results = []
    for module, inputs in (ops, (x, *arguments)), (reference, map(_exact, (x, *arguments))):
        first, *rest = inputs
        value = getattr(module, name)(first.requires_grad_(), *rest)
        weights = (torch.arange(value.numel()) % 5 + 1).view_as(value).to(value)
        results.append([_exact(value), _exact(torch.autograd.grad(value, first, weights)[0])])
    tolerance = max(1e-5, torch.finfo(x.dtype).eps)
    for ours, expected in zip(*results, strict=True):
        assert_close(ours, expected, rtol=0, atol=tolerance * expected.abs().max().item())


def _hinge(draw: Draw) -> None:
    for n, d in (200, 80), (70, 300):
        x = draw(n, d)
        _compare_with_gradient("pairwise_hinge_loss", x, torch.arange(n, device=x.device) % 5 - 1)


def _pool(draw: Draw) -> None:
    for x in draw(3, 20, 17, 32), draw(3, 18, 15, 40).permute(0, 3, 1, 2), draw(1, 3, 301, 260):
        _compare_with_gradient("pyramid_pool", x, 3)


def _upsample(draw: Draw) -> None:
    belief = (draw(12, 7, 9).float() * 30).softmax(0)
    labels, confidence = upsampling.upsample_argmax(belief, 131, 97)
    pixels = upsampling.upsample(_exact(belief), 131, 97).float()
    assert_close(confidence.cpu(), pixels.amax(0))
    assert_close(pixels.gather(0, labels[None].long().cpu())[0], pixels.amax(0))


_TESTS: dict[str, Callable[[Draw], None]] = {
    "knn": partial(_search, ops.knn),
    "knn_belief": partial(_vote, ops.knn_belief),
    "Index.search": partial(_search, lambda queries, keys, k: _index(keys).search(queries, k)),
    "Index.belief": partial(_vote, lambda q, keys, **rest: _index(keys).belief(q, **rest)),
    "pairwise_hinge_loss": _hinge,
    "pyramid_pool": _pool,
    "upsample_argmax": _upsample,
}
