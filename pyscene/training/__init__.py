"""Fitting models."""

from pyscene.training.fitting import fit
from pyscene.training.presets import PRESETS

__all__ = ["PRESETS", "fit"]
