from tests.ops.conftest import _seed, backend, dtype  # noqa: F401
