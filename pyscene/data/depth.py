"""Bring pixels of any depth to 8 bits."""

import numpy as np

from pyscene.errors import InputError


def as_uint8(pixels: np.ndarray, name: str, span: tuple[float, float] | None = None) -> np.ndarray:
    """Where `pixels` are a part of an image, `span` is the whole one's lowest and highest value."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name}: pixels must be numbers, not {pixels.dtype}")
    low, high = span or (pixels.min(), pixels.max())
    if pixels.dtype.kind in "bf":
        if not (low > -1e-3 and high < 1 + 1e-3):  # resampling leaves a little overshoot
            raise InputError(
                f"{name}: float pixels must run from 0 to 1, but these run from {low:g} to "
                f"{high:g}; scale them, or give uint8"
            )
        return np.rint(pixels.astype(np.float32) * 255).astype(np.uint8)
    if low < 0 or high > 0xFFFF:
        raise InputError(f"{name}: pixels must fit 16 bits, but these run from {low} to {high}")
    # Cameras store 12 bits in 16, which would come out nearly black on the full scale.
    depth = next(bits for bits in (8, 12, 16) if int(high) < 1 << bits)
    return (pixels >> (depth - 8)).astype(np.uint8)
