"""Hand-written CPU and CUDA operators. docs/operators.md has their conventions."""

from pyscene.ops.extension import BuildInfo, build_info, runs_on
from pyscene.ops.hinge import pairwise_hinge_loss
from pyscene.ops.index import Index
from pyscene.ops.neighbours import knn, knn_belief
from pyscene.ops.pool import pyramid_pool

__all__ = [
    "BuildInfo",
    "Index",
    "build_info",
    "knn",
    "knn_belief",
    "pairwise_hinge_loss",
    "pyramid_pool",
    "runs_on",
]
