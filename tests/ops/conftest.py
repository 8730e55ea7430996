"""Every operator test runs on each vector level of this CPU, on emulated CUDA, and on a GPU."""

from dataclasses import dataclass

import pytest
import torch

from pyscene import _C, ops

LEVELS = dict(_C.cpu_levels())
NO_GPU = pytest.mark.skipif(not ops.runs_on("cuda"), reason="needs a GPU and the CUDA kernels")


@dataclass
class Backend:
    name: str
    device: str

    def size(self, usual, emulated):
        """The emulator is slow, so it gets smaller shapes."""
        return emulated if self.name == "emulator" else usual

    def __call__(self, operator, *args, **kwargs):
        """Calls an operator on this backend's device. Tensors go in and come out on the CPU."""
        args = [self._place(value) for value in args]
        result = operator(*args, **{name: self._place(value) for name, value in kwargs.items()})
        return tuple(x.cpu() for x in result) if isinstance(result, tuple) else result.cpu()

    def _place(self, value):
        if not isinstance(value, torch.Tensor) or self.device == "cpu":
            return value
        if value.requires_grad:
            return value.to(self.device)
        # `to` would tidy away the strides and offsets that some tests are about.
        storage = value.new_empty(0).set_(value.untyped_storage()).to(self.device)
        return storage.as_strided(value.shape, value.stride(), value.storage_offset())


@pytest.fixture(params=[*LEVELS, "emulator", pytest.param("cuda", marks=NO_GPU)])
def backend(request):
    _, before = _C.current_backend()
    if request.param == "emulator":
        from tests import emulator

        _C.use_backend(emulator.backend())
    elif request.param in LEVELS:
        _C.use_backend(LEVELS[request.param])
    yield Backend(request.param, "cuda" if request.param == "cuda" else "cpu")
    _C.use_backend(before)


@pytest.fixture
def host_backend(backend):
    if backend.device == "cuda":
        pytest.skip("on a GPU this is a device-side assertion, which ends the CUDA context")
    return backend


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    return request.param


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=lambda t: str(t)[6:])
def dtype(request):
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
