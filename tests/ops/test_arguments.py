import pytest
import torch

from pyscene import ops

X, LABELS, HEIGHTS = torch.ones(5, 3), torch.zeros(5, dtype=torch.int64), torch.ones(5)
GOOD = {
    ops.knn: {"queries": X, "keys": X, "k": 2},
    ops.knn_belief: {"queries": X, "keys": X, "key_labels": LABELS, "num_classes": 2},
    ops.pairwise_hinge_loss: {"embeddings": X, "labels": LABELS},
    ops.pyramid_pool: {"features": X[None, None]},
}

BAD = [
    (ops.knn, {"queries": X[0]}, r"queries must be Q×D, not \(3\)"),
    (ops.knn, {"keys": X[None]}, "keys must be N×D"),
    (ops.knn, {"keys": X.T}, r"queries \(5, 3\) and keys \(3, 5\) must have the same number"),
    (ops.knn, {"keys": X.half()}, "must have one type, not float32 and float16"),
    (ops.knn, {"queries": X.double()}, "queries must be float32, float16 or bfloat16, not float64"),
    (ops.knn, {"keys": X[:1].expand(2**31, 3)}, "fewer than 2³¹ keys"),
    (ops.knn, {"k": 0}, "k must be at least 1"),
    (ops.knn_belief, {"queries": X[None, None]}, "queries must be Q×D or B×Q×D"),
    (ops.knn_belief, {"key_labels": LABELS[1:]}, "one label for each row"),
    (ops.knn_belief, {"key_labels": HEIGHTS}, "key_labels must be int64.*not float32"),
    (ops.knn_belief, {"num_classes": 0}, "num_classes must be from 1"),
    (ops.knn_belief, {"key_heights": HEIGHTS}, "both query_heights and key_heights, or neither"),
    (ops.knn_belief, {"key_heights": HEIGHTS, "query_heights": X}, "query_heights .* one height"),
    (ops.knn_belief, {"key_heights": X, "query_heights": HEIGHTS}, "key_heights .* one height"),
    (ops.knn_belief, {"ranges": LABELS[:2]}, "ranges must be R×2"),
    (ops.knn_belief, {"queries": X[None], "ranges": torch.zeros(2, 1, 2).long()}, "B×R×2"),
    (ops.knn_belief, {"max_candidates": -1}, "max_candidates must not be negative"),
    (ops.knn_belief, {"alpha": -1}, "finite and not negative"),
    (ops.knn_belief, {"gamma": torch.nan}, "finite and not negative"),
    (ops.pairwise_hinge_loss, {"embeddings": X[0]}, "embeddings must be N×D"),
    (ops.pairwise_hinge_loss, {"labels": LABELS[:, None]}, "one label for each row"),
    (ops.pairwise_hinge_loss, {"labels": LABELS.bool()}, "labels must be int64.*not bool"),
    (ops.pairwise_hinge_loss, {"tau": torch.inf}, "tau must be finite"),
    (ops.pairwise_hinge_loss, {"reduction": "none"}, "reduction must be 'sum' or 'mean'"),
    (ops.pyramid_pool, {"features": X[None]}, "features must be B×C×H×W"),
    (ops.pyramid_pool, {"features": X[None, None, :0]}, "at least one pixel"),
    (ops.pyramid_pool, {"features": X[None, None].byte()}, "must be float32.*not uint8"),
    (ops.pyramid_pool, {"levels": 0}, "levels must be from 1 to 8"),
    (ops.pyramid_pool, {"levels": 9}, "levels must be from 1 to 8"),
]


@pytest.mark.parametrize(("operator", "change", "message"), BAD)
def test_a_bad_argument_is_named(operator, change, message):
    with pytest.raises(ValueError, match=message):
        operator(**GOOD[operator] | change)


def test_a_failed_allocation_gives_torchs_own_cause():
    with pytest.raises(RuntimeError, match=r"cannot allocate on cpu: .*(overflow|logged)"):
        torch.ops.pyscene.upsample_argmax(torch.ones(1, 1, 1), 2**31, 2**31)


def test_a_list_is_no_array():
    with pytest.raises(TypeError, match="NumPy or CuPy array, not list"):
        ops.knn([[1.0]], X, 1)


@pytest.mark.parametrize(
    "other",
    [
        "meta",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not ops.runs_on("cuda"), reason="needs a GPU")
        ),
    ],
)
def test_arguments_on_two_devices(other):
    for operator, name in (
        (ops.knn, "keys"),
        (ops.knn_belief, "key_labels"),
        (ops.pairwise_hinge_loss, "labels"),
    ):
        with pytest.raises(ValueError, match="one device"):
            operator(**GOOD[operator] | {name: GOOD[operator][name].to(other)})
