"""Fitting on the features of a frozen backbone."""

from pyscene.training.pretrained.config import PretrainedConfig
from pyscene.training.pretrained.fitting import fit_on_backbone

__all__ = ["PretrainedConfig", "fit_on_backbone"]
