"""A trained 3×3 convolution and its ReLU by Winograd's algorithm, for inference on a CPU."""

import torch
from torch import Tensor, nn

from pyscene.ops.extension import operators

BLOCK = 16


def winograd_filters(conv: nn.Conv2d) -> Tensor | None:
    """A convolution's weights as `convolve` takes them. None unless the kernel can run it."""
    if (*conv.kernel_size, *conv.stride, *conv.dilation) != (3, 3, 1, 1, 1, 1) or conv.bias is None:
        return None
    if conv.in_channels % BLOCK or conv.out_channels % BLOCK:
        return None
    # The Lagrange basis at the kernel's points 0, 1, -1, 2, -2 and infinity.
    powers = torch.tensor([[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]])
    basis = powers.double() / torch.tensor([4, -6, -6, 24, 24, 1])[:, None]
    weights = conv.weight.detach().cpu().double().flatten(2).unflatten(0, (-1, BLOCK))
    return torch.einsum("pf,bocf->bpco", basis.kron(basis), weights).float().contiguous()


def can_convolve(maps: Tensor) -> bool:
    """The kernel has no gradient, and tracers, such as the ONNX export's, get torch's own."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return maps.is_cpu and maps.dtype == torch.float32 and not (maps.requires_grad or is_traced)


def convolve(maps: Tensor, filters: Tensor, conv: nn.Conv2d) -> Tensor:
    """`conv(maps).relu()` of B×C×H×W, with the channels last."""
    maps = maps.contiguous(memory_format=torch.channels_last)
    return operators.convolve.default(maps, filters, conv.bias, conv.padding[0])
