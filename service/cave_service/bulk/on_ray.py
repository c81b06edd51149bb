"""Run a command's jobs on Ray Data, over as many machines as the cluster has."""

import json
import logging
import os
import pickle
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cave import OptionError
from cave_service.bulk.answering import Outcome, Task
from cave_service.bulk.jobs import Job

CHUNK = 64  # photos that a worker takes at once, at most


class Worker:
    def __init__(self, task: Task, folder: Path) -> None:
        os.chdir(folder)  # the jobs' paths are as the user gave them
        self._task, self._model = task, task.settings.load_model()

    def __call__(self, chunk: dict[str, Any]) -> dict[str, Any]:
        outcomes = self._task.run(self._model, map(pickle.loads, chunk["job"]))
        return {"n": chunk["n"], "outcome": np.array([*map(json.dumps, outcomes)], object)}


def on_ray(task: Task, jobs: list[Job], workers: int) -> Iterator[Outcome]:
    """Run the jobs on the cluster that `RAY_ADDRESS` names, or else on one started here."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
        import ray.data
    except ImportError:
        raise OptionError("--ray needs the ray extra: pip install '.[ray]'") from None
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise OptionError(f"cannot reach Ray: check RAY_ADDRESS ({error})") from None
    context, cores = ray.data.DataContext.get_current(), task.settings.threads or 1
    context.enable_progress_bars = context.print_on_execution_start = False
    needs = {"CPU": cores, "GPU": int(task.settings.device == "cuda")}
    for kind, each in needs.items():  # Ray would wait for ever for what it lacks.
        if (there := ray.cluster_resources().get(kind, 0)) < each * workers:
            raise OptionError(
                f"--ray {workers} needs {each * workers} {kind}s, and Ray has {there:g}"
            )

    items = [{"n": n, "job": pickle.dumps(job)} for n, job in enumerate(jobs)]
    blocks = min(len(jobs), max(2 * workers, len(jobs) // CHUNK))
    device = "cuda" if needs["GPU"] else "cpu"  # a worker sees the GPUs that it did not reserve
    settings = task.settings.model_copy(update={"threads": cores, "device": device})
    results = ray.data.from_items(items, override_num_blocks=blocks).map_batches(
        Worker,
        fn_constructor_args=(replace(task, settings=settings), Path.cwd()),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=min(workers, blocks)),
        num_cpus=needs["CPU"],
        num_gpus=needs["GPU"],
    )
    rows, early = iter(results.iter_rows()), dict[int, Outcome]()
    for number in range(len(jobs)):
        while number not in early:
            row = next(rows)
            early[row["n"]] = Outcome(*json.loads(row["outcome"]))
        yield early.pop(number)
