"""Score a model against labelled images."""

from pyscene.evaluation.runner import evaluate
from pyscene.evaluation.scores import ClassScore, Confusion, Scores

__all__ = ["ClassScore", "Confusion", "Scores", "evaluate"]
