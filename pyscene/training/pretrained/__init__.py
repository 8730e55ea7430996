"""Fitting on the features of a frozen backbone."""

from pyscene.training.pretrained.fitting import fit_on_backbone
from pyscene.training.pretrained.recipe import HeadRecipe

__all__ = ["HeadRecipe", "fit_on_backbone"]
