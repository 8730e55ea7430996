"""A real scheduler and two worker processes, which listen on 127.0.0.1 only."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from pyscene.batch import label_files
from pyscene.cli import main
from pyscene.errors import InputError
from tests.batch.runs import contents, errors, label, made

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="module")
def cluster():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=120)
    return cluster


def command(frames, output, model, address):
    arguments = ["label", frames, "-o", output, "-m", model, "--scheduler", address, "--device=cpu"]
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    return stopped.value.code


def die_on(client, moment, marker=None):
    """Kill a worker as it puts a file in place: once if there is a marker, else every time."""

    def on_event(event, arguments):
        if event == "os.rename" and os.fspath(arguments[1]) == str(moment):
            if marker and not marker.exists():
                return
            if marker:
                marker.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    class Fragile(distributed.WorkerPlugin):
        def setup(self, worker):
            sys.addaudithook(on_event)

    client.register_plugin(Fragile(), name="fragile")


def test_workers_give_the_same_files_and_load_the_model_once(
    client, frames, model_file, clean, tmp_path, monkeypatch
):
    def count_loads():
        import pyscene

        def load(*arguments, original=pyscene.load):
            distributed.get_worker().log_event("load", os.getpid())
            return original(*arguments)

        pyscene.load = load

    client.run(count_loads)
    monkeypatch.chdir(tmp_path)  # the workers' folder is another
    assert command(frames, "out", model_file, client.scheduler.address) == 0
    assert contents(tmp_path / "out") == clean
    assert made(label(frames, "out", model_file, scheduler=client)) == []
    loads = [pid for _, pid in client.get_events("load")]
    assert sorted(loads) == sorted(client.run(os.getpid).values())


def test_an_unsaved_model_and_an_export(client, frames, model, tmp_path):
    changed = model.with_settings(vote_weight=1.0)
    label(frames, tmp_path / "here", changed, format="coco")
    label(frames, tmp_path / "there", changed, format="coco", scheduler=client)
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_a_run_that_is_left_resumes(client, frames, model, clean, tmp_path):
    outcomes = label_files(frames, tmp_path, model, device="cpu", scheduler=client)
    next(outcomes)
    outcomes.close()
    assert len(made(label(frames, tmp_path, model, scheduler=client))) < 60
    assert contents(tmp_path) == clean


@pytest.mark.parametrize("difference", ["other code", "an older release"])
def test_a_worker_with_another_pyscene_is_refused(
    client, frames, model_file, tmp_path, capsys, difference
):
    def change():
        from pyscene.batch import cluster

        cluster.original, cluster.code_hash = cluster.code_hash, lambda: "other"
        if difference == "an older release":
            del cluster.code_hash

    def restore():
        from pyscene.batch import cluster

        cluster.code_hash = cluster.original

    client.run(change)
    try:
        with pytest.raises(InputError, match="worker has no pyscene, or another"):
            label(frames, tmp_path, model_file, scheduler=client)
        assert command(frames, tmp_path, model_file, client.scheduler.address) == 1
        assert ("or another" in capsys.readouterr().err, contents(tmp_path)) == (True, {})
    finally:
        client.run(restore)


def test_a_killed_worker(client, frames, model, clean, tmp_path):
    (marker := tmp_path / "alive").touch()
    die_on(client, tmp_path / "out/day1/25.png", marker)
    assert errors(label(frames, tmp_path / "out", model, scheduler=client)) == []
    assert not marker.exists()
    assert contents(tmp_path / "out") == clean


def test_an_image_that_kills_every_worker_is_named(client, frames, model, tmp_path):
    die_on(client, tmp_path / "00.png")
    outcomes = label(sorted(frames.rglob("0*.jpg")), tmp_path, model, scheduler=client)
    assert errors(outcomes) == [f"{frames}/day0/00.jpg: each worker that took it died"]
    masks = [f"{index:02}.png" for index in range(1, 10)]
    assert list(contents(tmp_path)) == [*masks, "classes.csv", "images.csv"]


def test_the_scheduler_needs_no_pyscene(frames, model_file, clean, tmp_path):
    code = (
        "import asyncio, sys; sys.modules['pyscene'] = None\n"
        "from distributed import Scheduler\n"
        "async def serve():\n"
        "    async with Scheduler(host='127.0.0.1', port=0, dashboard=False,\n"
        "                         dashboard_address='127.0.0.1:0') as scheduler:\n"
        "        print(scheduler.address, flush=True); await scheduler.finished()\n"
        "asyncio.run(serve())"
    )

    async def run(address):
        place = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        async with distributed.Worker(address, nthreads=1, **place):
            return await asyncio.to_thread(command, frames, tmp_path, model_file, address)

    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as job:
        try:
            assert asyncio.run(run(job.stdout.readline().strip())) == 0
        finally:
            job.kill()
    assert contents(tmp_path) == clean


def test_an_empty_address_starts_no_cluster(frames, model, tmp_path):
    with pytest.raises(InputError, match="address is empty"):
        label(frames, tmp_path, model, scheduler="")
