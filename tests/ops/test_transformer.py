import pytest
import scipy.linalg
import torch

from pyscene.ops import reference, transformer
from pyscene.ops.transformer import Linear, from_blocks, to_blocks
from tests.ops.conftest import LEVELS

pytestmark = pytest.mark.parametrize("backend", LEVELS, indirect=True)
COUNTS = [1, 16, 17, 50, 97, 203]


def error(found, expected):
    """Of the token that is furthest off."""
    return ((found - expected).norm(dim=1) / expected.norm(dim=1)).max()


def tolerance(backend, precise=False):
    return 0.003 if precise else {"avx512": 0.03, "avx2": 0.04, "portable": 0.003}[backend.name]


def layer(inputs, outputs):
    return torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs) / 4


def feed_forward(tokens, *layers, precise=False, epsilon=None, residual=None):
    smoothings = [(torch.rand(w.shape[1]) / 2 + 0.75) * w[0].sign() for w, _ in layers]
    packed = [Linear(*one, each, precise) for one, each in zip(layers, smoothings, strict=True)]
    residual = None if residual is None else to_blocks(residual)
    blocks = transformer.feed_forward(
        to_blocks(tokens), *packed, epsilon=epsilon, residual=residual
    )
    return from_blocks(blocks, len(tokens))


def attention(tokens):
    return from_blocks(transformer.attention(to_blocks(tokens), len(tokens)), len(tokens))


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize("widths", [(64, 192), (192, 64), (128, 320, 128)])
def test_feed_forward_is_its_reference(backend, widths, precise, count):
    tokens = (torch.randn(count, widths[0]) + 1) * torch.logspace(-2, 2, count)[:, None]
    layers = list(map(layer, widths, widths[1:]))
    for options in ({}, {"epsilon": 1e-3, "residual": torch.randn(count, widths[-1])}):
        found = feed_forward(tokens, *layers, precise=precise, **options)
        expected = reference.feed_forward(tokens, *layers, **options)
        assert error(found, expected) < tolerance(backend, precise)


def test_gelu_is_close_everywhere(backend):
    values = torch.cat([torch.linspace(-9, 9, 500), torch.tensor([-1e4, -50, 50])])
    tokens, identity = values[:, None] * torch.eye(64)[0], (torch.eye(64), torch.zeros(64))
    packed = Linear(*identity, precise=True)
    found = from_blocks(transformer.feed_forward(to_blocks(tokens), packed, packed), len(values))
    torch.testing.assert_close(found[:, 0], torch.nn.functional.gelu(values), atol=3e-4, rtol=1e-5)


def test_one_large_feature_does_not_drown_the_others(backend):
    tokens, (weight, bias) = torch.randn(40, 384), layer(384, 64)
    tokens[:, 5], weight[:, 5] = 100, 0
    found = transformer.feed_forward(to_blocks(tokens), Linear(weight, bias))
    assert error(from_blocks(found, 40), tokens @ weight.T + bias) < 0.1  # 0.25 unless rotated


def test_the_largest_codes_do_not_overflow(backend):
    tokens = torch.eye(64)[:1].repeat(1, 64)  # whose rotation is the same in every feature
    found = transformer.feed_forward(
        to_blocks(tokens), Linear(tokens.repeat(64, 1), torch.zeros(64), precise=True)
    )
    torch.testing.assert_close(from_blocks(found, 1), torch.full((1, 64), 64.0), atol=0.01, rtol=0)
    tokens = torch.zeros(192, 192)  # equal weights, on values that are all at their peak
    tokens[:96, 128:] = 1
    torch.testing.assert_close(attention(tokens), torch.full((192, 64), 0.5))


@pytest.mark.parametrize("nonzero", [1, 2, 3, 8, 32, 64])
def test_rows_that_equal_their_tokens_do_not_overflow_short_sums(backend, nonzero):
    hadamard = torch.tensor(scipy.linalg.hadamard(64)).float()
    rotated = torch.randn(64, 64).sign() * (torch.arange(64) < nonzero)
    rotated[:2] = torch.tensor([[1], [-1]]) * rotated[0].abs()
    tokens = rotated @ hadamard / 8
    found = transformer.feed_forward(to_blocks(tokens), Linear(tokens, torch.zeros(64)))
    torch.testing.assert_close(from_blocks(found, 64), tokens @ tokens.T, atol=1e-3, rtol=0.05)


@pytest.mark.parametrize("count", [*COUNTS, 96, 1029])
def test_attention_is_its_reference(backend, count):
    tokens = torch.randn(count, 3 * 128)
    tokens[:, 128:] += 5 * torch.randn(256)  # means that would use up the levels
    mean = tokens[:, 256:].mean(0) if count > 1 else 0
    expected = reference.attention(tokens.double())
    assert error(attention(tokens) - mean, expected - mean) < 2 * tolerance(backend)


def test_keys_of_little_weight_count_beside_one_of_much(backend):
    tokens = torch.zeros(3405, 192)
    tokens[:, 0], tokens[-1, 64], tokens[-1, 128:] = 8, 8, 1  # it weighs as 2,981 others do
    assert error(attention(tokens), reference.attention(tokens)) < 0.05


def test_results_depend_on_neither_threads_nor_padding(backend, set_threads):
    tokens, layers = torch.randn(300, 192), [Linear(*layer(192, 192))] * 2
    results = []
    for threads in (1, 2, 7):
        set_threads(threads)
        blocks = to_blocks(tokens)
        blocks[-1, :, 12:] = torch.nan if threads == 7 else threads
        blocks = transformer.feed_forward(blocks, *layers, epsilon=1e-6, residual=blocks)
        results.append(from_blocks(transformer.attention(blocks, 300), 300))
    assert all(torch.equal(results[0], other) for other in results)


def test_a_token_that_is_not_finite_stays_so(backend):
    tokens = torch.randn(3, 64)
    tokens[0, 7], tokens[1, 9] = torch.nan, torch.inf
    finite = feed_forward(tokens, layer(64, 64), layer(64, 64)).isfinite()
    assert finite.sum(1).tolist() == [0, 0, 64]


def test_wrong_arguments_are_refused(backend):
    blocks, packed = torch.zeros(2, 192, 16), Linear(*layer(192, 64))
    for message, call in {
        "multiples of 64": lambda: Linear(*layer(60, 64)),
        "bias cannot have": lambda: Linear(torch.zeros(64, 64), torch.zeros(63)),
        "not packed for": lambda: transformer.feed_forward(blocks, packed, packed),
        "contiguous float32": lambda: transformer.feed_forward(blocks.double(), packed),
        "residual cannot": lambda: transformer.feed_forward(blocks, packed, residual=blocks),
        "do not make 2 blocks": lambda: transformer.attention(blocks, 33),
        "queries, keys and values": lambda: transformer.attention(torch.zeros(1, 64, 16), 1),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
