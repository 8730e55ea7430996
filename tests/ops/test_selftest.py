import pytest
import torch

from pyscene import cli, ops
from pyscene.ops import reference, selftest


def info_check(capsys):
    with pytest.raises(SystemExit) as stopped:
        cli.main(["info", "--check"])
    return stopped.value.code, capsys.readouterr().out.splitlines()


def test_every_backend_passes(backend):
    assert [problem for _, problem in selftest.check(torch.device(backend.device)) if problem] == []


def test_the_command_passes(capsys):
    status, lines = info_check(capsys)
    assert status == 0
    assert sum(line.startswith("cpu") and line.endswith("ok") for line in lines) == 7


@pytest.mark.parametrize("name", ["pairwise_hinge_loss", "pyramid_pool", "knn_belief"])
def test_a_mismatch_is_named_and_fails_the_command(capsys, monkeypatch, name):
    right = getattr(reference, name)
    monkeypatch.setattr(reference, name, lambda *args, **kwargs: right(*args, **kwargs) * 1.001)
    status, lines = info_check(capsys)
    assert status == 1
    assert any(line.startswith("cpu") and name in line and "FAILED" in line for line in lines)


def test_a_gpu_that_cannot_be_checked_fails_the_command(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    monkeypatch.setattr(ops, "runs_on", lambda device: False)
    status, lines = info_check(capsys)
    assert status == 1
    assert "TORCH_CUDA_ARCH_LIST=6.1" in lines[-1]
