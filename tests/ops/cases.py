"""Inputs that the operators' tests share."""

import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=40, deadline=None, derandomize=True, suppress_health_check=HealthCheck
)
seeds = st.integers(0, 2**32)
dtypes = st.sampled_from([torch.float32, torch.float16, torch.bfloat16])


def sizes(largest, smallest=1):
    """Any size up to `largest`, and often one at or beside the edge of a tile."""
    edges = [2**power + step for power in range(2, 14) for step in (-1, 0, 1)]
    edges = [edge for edge in edges if smallest <= edge <= largest]
    return st.integers(smallest, largest) | st.sampled_from(edges or [largest])


def _transposed(x):
    order = list(reversed(range(x.dim())))
    return x.permute(order).contiguous().permute(order)


def _window(x, step):
    """`x` inside a larger array, off its alignment, with poison all around."""
    poison = torch.nan if x.is_floating_point() else 99
    room = x.new_full([step * size + 3 for size in x.shape], poison)
    return room[tuple(slice(1, 1 + step * size, step) for size in x.shape)].copy_(x)


LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": _transposed,
    "cropped": lambda x: _window(x, 1),
    "stepped": lambda x: _window(x, 2),
}
layouts = st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get)


def same_bits(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0, equal_nan=True)
