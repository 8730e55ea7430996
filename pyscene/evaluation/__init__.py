"""Score a model, or masks that exist, against labelled images."""

from pyscene.evaluation.runner import evaluate, evaluate_masks
from pyscene.evaluation.scores import ClassScore, Confusion, Scores

__all__ = ["ClassScore", "Confusion", "Scores", "evaluate", "evaluate_masks"]
