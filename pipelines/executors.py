"""Nipype's plugins for this machine and for Slurm, which here say why a step failed."""

import gc
import getpass
import subprocess
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from math import ceil, inf
from pathlib import Path
from typing import Any

import psutil
from nipype.pipeline.plugins import MultiProcPlugin, SLURMPlugin
from nipype.pipeline.plugins.base import DistributedPluginBase

from pipelines.arrays import GB
from pipelines.errors import InputError
from pipelines.job import OWN_GB
from pipelines.options import SlurmOptions

MOST_HELD = 0.15  # of the memory
QUEUE_EVERY_S, TICK_S = 3, 0.2
CUT_OFF = "Raise --slurm-time or --slurm-extra-gb if need be; the run picks up from here."


def _private_gb(pid: int) -> float:
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / GB


class _Explaining(DistributedPluginBase):
    failed = False

    def _clean_queue(self, jobid: int, graph: Any, result: Any = None) -> Any:
        """Called for a step that has failed, with its result or while its error is being handled."""
        self.failed = True
        lines = "".join(result["traceback"] if result else traceback.format_exc()).strip().splitlines()
        self.procs[jobid].failure = lines[-1].strip().removeprefix(f"{InputError.__module__}.{InputError.__name__}: ")
        return super()._clean_queue(jobid, graph, result)


class Local(_Explaining, MultiProcPlugin):
    """MultiProc, which would otherwise wait for ever on a worker that the system has killed."""

    poll_s = 0  # it waits on the workers themselves
    pool: Any

    def __init__(self, arguments: dict[str, Any]) -> None:
        # A plain fork would inherit the caller's thread pools, which deadlocks torch.
        super().__init__(arguments | {"mp_context": "forkserver"})

    def stop(self) -> None:
        """End whatever still runs."""
        for worker in (self.pool._processes or {}).values():
            worker.terminate()

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        """Nipype looks through every step at each poll, so with nothing new to start, this waits for a step to end."""
        begun = self.proc_done.sum()
        super()._send_procs_to_workers(updatehash, graph)
        if self.proc_done.sum() == begun:
            wait([self._task_obj[task] for task, _ in self.pending_tasks], TICK_S, FIRST_COMPLETED)

    def _prerun_check(self, graph: Any) -> None:
        super()._prerun_check(graph)
        gc.freeze()  # Nipype collects garbage at every poll, which would scan every step and library each time

    def _sort_jobs(self, jobids: Any, scheduler: Any = None) -> Iterator[int]:
        """The steps that are ready, for as long as a core is free."""
        for jobid in jobids:
            if sum(self.procs[running].n_procs for _, running in self.pending_tasks) >= self.processors:
                return
            yield jobid

    def _async_callback(self, future: Any) -> None:
        """Results are read from the futures themselves."""

    def _submit_job(self, node: Any, updatehash: bool = False) -> int:
        if not self.pending_tasks and self._held_gb() > MOST_HELD * self.memory_gb:
            self._renew_workers()
        try:
            return super()._submit_job(node, updatehash)
        except BrokenProcessPool:
            self._renew_workers()
            return super()._submit_job(node, updatehash)

    def _held_gb(self) -> float:
        """What earlier steps have left in the workers: libraries, and memory that was freed but not given back."""
        with suppress(psutil.NoSuchProcess):
            return sum(
                max(0, _private_gb(pid) - _private_gb(psutil.Process(pid).ppid())) for pid in self.pool._processes
            )
        return inf

    def _renew_workers(self) -> None:
        self.pool.shutdown()
        self.pool = MultiProcPlugin(self.plugin_args).pool

    def _get_result(self, taskid: int) -> Any:
        self.plugin_args["watcher"].tick()
        future = self._task_obj[taskid]
        if not future.done():
            return None
        killed = {"result": None, "traceback": ["Its process was killed, most likely for want of memory."]}
        return killed if future.exception() else future.result()


class Slurm(_Explaining, SLURMPlugin):
    """A job for each step but the small ones, which run in this process.

    Nipype's own calls go through a shell, and ask about each job by itself. These take any path, and ask once for all.
    """

    poll_s = 0.2

    def __init__(self, arguments: dict[str, Any], options: SlurmOptions) -> None:
        super().__init__(plugin_args=arguments | {"max_jobs": options.slurm_jobs})
        self._status_callback = self._tell_all_but_starts
        self._refusals: dict[int, str] = {}
        self._options, self._steps, self._queued, self._asked = options, dict[int, Any](), set[int](), 0.0

    def stop(self) -> None:
        """Cancel whatever still runs."""
        if jobs := self._pending.keys() - self._refusals.keys():
            subprocess.run(["scancel", *map(str, jobs)], check=False)

    def _tell_all_but_starts(self, step: Any, status: str) -> None:
        if status != "start":
            self.plugin_args["status_callback"](step, status)

    def _local_hash_check(self, jobid: int, graph: Any) -> bool:
        """Nipype would say that a step starts before it looks in the cache."""
        if not (cached := super()._local_hash_check(jobid, graph)):
            self.plugin_args["status_callback"](self.procs[jobid], "start")
        return cached

    def _prerun_check(self, graph: Any) -> None:
        for step in graph.nodes:
            step.run_without_submitting = step.small

    def _submit_batchtask(self, scriptfile: str, node: Any) -> int | None:
        options, gpus = self._options, self._options.slurm_gpus * node.uses_gpu
        partition = (gpus and options.slurm_gpu_partition) or options.slurm_partition
        wanted = {
            "job-name": node.name,
            "output": str(Path(scriptfile).parent).replace("%", "%%") + "/slurm-%j.out",
            "ntasks": 1,
            "cpus-per-task": node.n_procs,
            "mem": f"{ceil(1024 * (OWN_GB + node.mem_gb + options.slurm_extra_gb))}M",
            "time": options.slurm_time,
            "partition": partition,
            "account": options.slurm_account,
            "gres": gpus and f"gpu:{gpus}",
        }
        command = [
            "sbatch",
            "--parsable",
            *(f"--{name}={value}" for name, value in wanted.items() if value),
            scriptfile,
        ]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        if answer.returncode and self._pending and "MaxSubmit" in answer.stderr:
            self.max_jobs = len(self._pending)  # the step is submitted again when one of those has ended
            return None
        if answer.returncode:
            self._refusals[token := -1 - len(self._refusals)] = (
                f"Slurm refused its job: {' '.join(answer.stderr.split())}. It asked for {node.n_procs} cores and "
                f"{wanted['mem']}B. See --nprocs, --mem-gb and the --slurm options."
            )
            self._pending[token] = node.output_dir()
            return token
        job = int(answer.stdout.partition(";")[0])
        self._pending[job], self._steps[job] = node.output_dir(), node
        self._queued.add(job)
        return job

    def _is_pending(self, taskid: int) -> bool:
        if time.monotonic() - self._asked > QUEUE_EVERY_S:
            command = ["squeue", "--noheader", "--all", "--format=%A", f"--user={getpass.getuser()}"]
            answer = subprocess.run(command, capture_output=True, text=True, check=False)
            if not answer.returncode:  # a busy controller says nothing of the jobs
                self._queued = set(map(int, answer.stdout.split()))
            self._asked = time.monotonic()
        return taskid in self._queued

    def _get_result(self, taskid: int) -> Any:
        self.plugin_args["watcher"].tick()
        if taskid in self._refusals:
            return {"result": None, "traceback": [self._refusals[taskid]]}
        result, step = super()._get_result(taskid), self._steps[taskid]
        # A job that never started can leave an earlier command's result in its place.
        if result and (not result["result"] if result["traceback"] else not all(step.is_cached())):
            log = Path(step.output_dir()).parent / "batch" / f"slurm-{taskid}.out"
            cause = f"Its Slurm job {taskid} was cancelled, or ran out of time or memory; see {log}. {CUT_OFF}"
            return {"result": None, "traceback": [cause]}
        return result
