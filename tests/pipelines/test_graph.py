import os
import signal

import pytest

from pipelines.errors import InputError
from pipelines.graph import Graph


class Record:
    def __init__(self):
        self.started, self.failures = [], {}

    def changed(self, step, status):
        if status == "start":
            self.started.append(step.name)
        if status == "exception":
            self.failures[step.name] = step.failure

    def tick(self):
        pass


def repeat(job, source, times):
    (job.folder / "text").write_text(source.read_text() * times)
    return job.folder / "text"


def join(job, parts, target):
    (job.folder.parents[1] / target).write_text("+".join(part.read_text() for part in parts))
    return job.folder.parents[1] / target


def refuse(job):
    raise InputError("Not today.")


def die(job):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def run(tmp_path):
    def run(times=2, version="1", nprocs=1, first=None):
        graph, record = Graph(tmp_path, version, nprocs, 4), Record()
        if first:
            graph.add("first", "", first, {})
        a = graph.add("a", "", repeat, {"source": tmp_path / "a", "times": times}, threads=nprocs)
        b = graph.add("b", "", repeat, {"source": tmp_path / "b", "times": 1})
        graph.add("join", "", join, {"parts": [a, b], "target": "result"})
        assert graph.run(record, tmp_path) == (first is None)
        return record

    (tmp_path / "a").write_text("x")
    (tmp_path / "b").write_text("y")
    return run


def test_only_what_depends_on_a_change_runs_again(run, tmp_path):
    assert sorted(run().started) == ["a", "b", "join"]
    assert run(nprocs=2).started == []
    assert run(times=3).started == ["a", "join"]
    (tmp_path / "b").write_text("z")
    assert run(times=3).started == ["b", "join"]
    (tmp_path / "result").unlink()
    assert run(times=3).started == ["join"]
    assert (tmp_path / "result").read_text() == "xxx+z"
    assert len(run(times=3, version="2").started) == 3


def hoard(job, after):
    os.hoarded = b"x" * 2**26
    return os.getpid()


@pytest.mark.parametrize(("mem_gb", "workers"), [(8, 1), (0.4, 2)])
def test_a_worker_that_holds_on_to_scarce_memory_is_replaced(tmp_path, mem_gb, workers):
    graph = Graph(tmp_path, "1", 1, mem_gb)
    graph.add("second", "", hoard, {"after": graph.add("first", "", hoard, {"after": None})})
    assert graph.run(Record(), tmp_path) and len(set(graph.results())) == workers


def test_a_failure_stops_only_what_depends_on_it(run, tmp_path):
    assert run(first=refuse).failures == {"first": "Not today."}
    assert (tmp_path / "result").read_text() == "xx+y"


def test_a_killed_worker_fails_its_step_and_the_others_finish(run, tmp_path):
    assert run(first=die).failures == {"first": "Its process was killed, most likely for want of memory."}
    assert (tmp_path / "result").read_text() == "xx+y"
