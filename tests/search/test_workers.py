"""Real processes: on this machine's cores, and in a cluster on loopback."""

import multiprocessing

import psutil
import pytest
from distributed import LocalCluster
from searching import answer, session_of, small

from fleetdrill.errors import BadInput, CouldNotRun
from fleetdrill.search import cluster
from fleetdrill.search.session import Means, open_session
from fleetdrill.search.sweep import sweep
from fleetdrill.search.tune import tune


def search(session):
    return tune(session, "fastest", 9, {})


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return answer(search(session_of(small(), tmp_path_factory.mktemp("trials"))))


def on_loopback(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def killing_after(attempts, find_pid):
    seen = []

    def on_attempt(attempt):
        seen.append(attempt)
        if len(seen) == attempts:
            psutil.Process(find_pid()).kill()

    return on_attempt


def test_local_workers_give_the_same_answer_when_one_is_killed(expected, tmp_path):
    others = set(multiprocessing.active_children())
    kill = killing_after(3, lambda: (set(multiprocessing.active_children()) - others).pop().pid)
    with open_session(small(), Means(workers=2, cache=tmp_path), kill) as session:
        result = search(session)
    assert answer(result) == expected
    assert result.effort.lost_with_a_worker > 0
    assert set(multiprocessing.active_children()) == others


def test_a_cluster_gives_the_local_answer_when_a_worker_is_killed(expected, tmp_path):
    with on_loopback(workers=2) as dask:
        processes = [psutil.Process(worker.pid) for worker in dask.workers.values()]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        victim = processes[0]
        means = Means(scheduler=dask.scheduler_address, cache=tmp_path)
        with open_session(small(), means, killing_after(3, lambda: victim.pid)) as session:
            result = search(session)
        assert not victim.is_running() or victim.status() == psutil.STATUS_ZOMBIE
    assert answer(result) == expected
    assert result.effort.workers == 2


def test_a_cluster_without_workers_is_not_waited_for_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WAIT_FOR_A_WORKER_S", 0.2)
    with (
        on_loopback(workers=0) as dask,
        open_session(small(), Means(scheduler=dask.scheduler_address, cache=tmp_path)) as session,
        pytest.raises(CouldNotRun, match="no worker"),
    ):
        sweep(session, {}, 2, [1])


def test_a_scheduler_that_goes_away_ends_the_search(tmp_path):
    with on_loopback(workers=0) as dask:
        means = Means(scheduler=dask.scheduler_address, cache=tmp_path)
        with open_session(small(), means) as session:
            ticket = session.runner.start(small(), {})
            dask.close()
            with pytest.raises(CouldNotRun, match="lost the scheduler"):
                session.runner.result(ticket)


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_WITHIN_S", 0.3)
    with on_loopback(workers=0) as dask:
        address = dask.scheduler_address
    with pytest.raises(CouldNotRun, match="no dask scheduler answers"):
        cluster.ClusterWorkers(address)


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1:1", "127.0.0.1:port"])
def test_a_scheduler_address_that_is_not_one(address):
    with pytest.raises(BadInput, match="write it as in"):
        cluster.ClusterWorkers(address)
