"""The `cave` command."""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cave
from cave.bundle import writing
from cave.bundle.reading import Bundle, locate
from cave.flags import as_flag
from cave.options import ClassifyOptions, ExplainOptions
from cave.outputs.guard import check_file
from cave.photos.box import parse_box
from cave.schema import with_fields
from cave.standalone import export as standalone
from cave.terminal import new_app, printable, run_app, with_version
from cave_service.bulk.answering import Task
from cave_service.bulk.jobs import find_photos, plan_pictures
from cave_service.bulk.on_ray import on_ray
from cave_service.bulk.running import journal_for, run_jobs
from cave_service.doctor import examine
from cave_service.settings import read_settings

app = with_version(new_app("An image classifier that shows why."))

Photos = Annotated[
    list[Path],
    Argument(metavar="PHOTO_OR_DIR...", help="Photos, folders, or CSVs of photos and boxes."),
]
ModelName = Annotated[str | None, Option(help="A bundle's folder, or a name in the model store.")]
DeviceName = Annotated[str | None, Option(help="auto (the default), cpu or cuda.")]
PrecisionName = Annotated[
    str | None, Option(help="fp32 (the default), int8 for a CPU, or fp16 for a GPU.")
]
AsJson = Annotated[bool, Option("--json", help="Print each answer as a line of JSON.")]
RayWorkers = Annotated[int, Option("--ray", min=0, help="Run on this many workers of Ray Data.")]
_TABLE = "Also write the answers to this CSV. An interrupted run then goes on where it stopped."


@app.command()
def serve(
    host: Annotated[str | None, Option(help="127.0.0.1 by default.")] = None,
    port: Annotated[int | None, Option(help="8000 by default.")] = None,
    model: Annotated[
        list[str] | None, Option(help="A bundle's folder or name. Give it again to serve several.")
    ] = None,
    device: DeviceName = None,
    precision: PrecisionName = None,
) -> None:
    """Serve the HTTP API. Each option is also a CAVE_* variable."""
    if sys.platform != "win32":  # SIGHUP reloads, and must not kill a service that is starting.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from cave_service import server  # FastAPI is slow to import, and only this command needs it

    names = ",".join(model) if model else None
    server.serve(
        read_settings(host=host, port=port, model=names, device=device, precision=precision)
    )


@app.command()
@partial(with_fields, kind=ClassifyOptions, adapt=as_flag)
def classify(
    photos: Photos,
    model: ModelName = None,
    device: DeviceName = None,
    as_json: AsJson = False,
    precision: PrecisionName = None,
    table: Annotated[Path | None, Option("--csv", "-o", "--out", help=_TABLE)] = None,
    ray: RayWorkers = 0,
    **options: Any,
) -> int:
    """Print each photo's class and its strongest concepts."""
    settings = read_settings(model=model, device=device, precision=precision)
    return _run(Task(settings, False, options, as_json), photos, table, None, ray)


@app.command()
@partial(with_fields, kind=ExplainOptions, adapt=as_flag)
def explain(
    photos: Photos,
    out: Annotated[
        Path | None, Option("-o", "--out", help="A picture's file, or a folder for several.")
    ] = None,
    model: ModelName = None,
    device: DeviceName = None,
    as_json: AsJson = False,
    precision: PrecisionName = None,
    table: Annotated[Path | None, Option("--csv", help=_TABLE)] = None,
    ray: RayWorkers = 0,
    **options: Any,
) -> int:
    """Draw each photo's concept heatmaps, with a legend."""
    if not (out or as_json or table):
        raise cave.OptionError("say where the answer goes: add -o FILE.png, -o DIR or --json")
    settings = read_settings(model=model, device=device, precision=precision)
    return _run(Task(settings, True, options, as_json), photos, table, out, ray)


@app.command()
def doctor(
    model: ModelName = None, device: DeviceName = None, precision: PrecisionName = None
) -> None:
    """Check that this machine gives the right answers, and time it."""
    examine(read_settings(model=model, device=device, precision=precision))


@app.command()
def pack(
    model: Annotated[str, Argument(help="A bundle's folder, or a name in the model store.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="The copy's folder.")],
    force: Annotated[
        bool, Option("--force", help="Replace a bundle that is already there.")
    ] = False,
) -> None:
    """Copy a model with its backbone inside, for archives and hosts with no network."""
    bundle = Bundle(locate(model))
    writing.pack(bundle, folder, force)
    print(printable(f"Packed {bundle.manifest.name} {bundle.manifest.version} into {folder}"))


@app.command()
def export(
    model: Annotated[str, Argument(help="A bundle's folder, or a name in the model store.")],
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
    force: Annotated[bool, Option("--force", help="Replace an earlier export.")] = False,
    miss_rate: Annotated[float | None, Option(help="Give decisions at this miss rate.")] = None,
) -> None:
    """Write a model as one standard ONNX file, for a phone, a browser or Triton."""
    bundle = Bundle(locate(model))
    standalone.export(bundle, file, force, miss_rate)
    print(printable(f"Exported {bundle.manifest.name} {bundle.manifest.version} to {file}"))


def _run(task: Task, paths: list[Path], table: Path | None, out: Path | None, ray: int) -> int:
    """Run a task, checking its options once, so that a mistake is not reported for each photo."""
    jobs = find_photos(paths, skip=out)
    if task.options["box"] is not None:
        parse_box(task.options["box"])
    if table:
        if table.suffix.lower() != ".csv":
            raise cave.OptionError(f"the answers' file must end with .csv, and {table} does not")
        check_file(table, inputs=paths)
    jobs = plan_pictures(jobs, out) if out else jobs
    here = task.settings.model_copy(update={"device": "cpu"}) if ray else task.settings
    loaded = here.load_model()
    loaded.check((ExplainOptions if task.explain else ClassifyOptions)(**task.options))
    answer = partial(on_ray, task, workers=ray) if ray else partial(task.run, loaded)
    journal = journal_for(task, loaded, table, out if len(jobs) > 1 else None)
    return run_jobs(jobs, answer, journal, table)


def main() -> None:
    run_app(app)
