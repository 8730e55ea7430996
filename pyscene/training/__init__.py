"""Fitting models. ``fit`` is the one procedure, and a ``Training`` is its step for one preset."""

from pyscene.training.fitting import fit
from pyscene.training.presets import PRESETS

__all__ = ["PRESETS", "fit"]
