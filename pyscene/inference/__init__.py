"""A fitted model as users hold it: from images of any size to results."""

from pyscene.inference.explanation import Explanation
from pyscene.inference.inputs import Features
from pyscene.inference.loading import editing, label, load
from pyscene.inference.model import Model
from pyscene.inference.result import Result

__all__ = ["Explanation", "Features", "Model", "Result", "editing", "label", "load"]
