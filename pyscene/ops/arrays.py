"""Passes NumPy and CuPy arrays to torch and back, sharing their memory."""

import sys
import warnings
from typing import Any, TypeVar

import numpy as np
import torch

Array = TypeVar("Array")
"""A torch tensor, a NumPy array or a CuPy array. Results are of the first argument's kind."""


def as_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    if not isinstance(array, np.ndarray) and not is_cupy(array):
        raise TypeError(f"expected a torch, NumPy or CuPy array, not {type(array).__name__}")
    if not array.dtype.isnative or any(s < 0 or s % array.itemsize for s in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")  # torch has no such views
    if is_cupy(array):
        with array.device:  # DLPack exports only from the current GPU
            return torch.from_dlpack(array)
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # no operator writes to its input
        return torch.from_numpy(array)


def optional_tensor(array: Any) -> torch.Tensor | None:
    return None if array is None else as_tensor(array)


def like(model: Array, tensor: Any) -> Array:
    """`tensor` as the kind of array that `model` is."""
    if isinstance(model, torch.Tensor):
        return tensor
    if not is_cupy(model):
        return tensor.numpy()
    with torch.cuda.device(tensor.device):  # DLPack exports only from the current GPU
        return sys.modules["cupy"].from_dlpack(tensor)


def is_cupy(array: Any) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)
