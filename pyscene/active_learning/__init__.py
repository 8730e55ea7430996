"""Active learning: which unlabelled images would improve a model the most."""

from pyscene.active_learning.ranking import suggest

__all__ = ["suggest"]
