"""`cave-train` in a process of its own, forked from one that has already imported torch."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "cave_research.study",
        "cave_training.cli",
        "cave_training.pipeline",
        "cave_training.learners.volumes.learner",
        "transformers.models.dinov2.modeling_dinov2",
    ]
)


@contextmanager
def started(*arguments, cwd=None):
    """Yield the process and the files of its output and errors, and then kill it."""
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "out"), Path(folder, "err")
        for path in streams:
            path.touch()
        given = [*map(str, arguments)], cwd or Path.cwd(), dict(os.environ), streams
        (process := CONTEXT.Process(target=_main, args=given)).start()
        try:
            yield process, *streams
        finally:
            process.kill()
            process.join()


def cave_train(arguments, cwd, timeout):
    with started(*arguments, cwd=cwd) as (process, *streams):
        process.join(timeout)
        assert process.exitcode is not None, f"it took over {timeout} s"
        texts = (path.read_text("utf-8") for path in streams)
        return subprocess.CompletedProcess(arguments, process.exitcode, *texts)


def _main(arguments, cwd, variables, streams):
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["cave-train", *arguments]
    from cave_training.cli import main

    main()
