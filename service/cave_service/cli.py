"""The `cave` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cave
from cave.bundle import writing
from cave.bundle.reading import Bundle, locate
from cave.photos.box import parse_box
from cave.terminal import new_app, printable, run_app
from cave_service.batch import Job, find_photos, plan_pictures, run_jobs
from cave_service.settings import read_settings

app = new_app("An image classifier that shows why.")

Photos = Annotated[
    list[Path], Argument(metavar="PHOTO_OR_DIR...", help="Folders are read recursively.")
]
ModelName = Annotated[str | None, Option(help="A bundle's folder, or a name in the model store.")]
DeviceName = Annotated[str | None, Option(help="auto (the default), cpu or cuda.")]
BoxText = Annotated[str | None, Option(help="The object to look at: x0,y0,x1,y1 in pixels.")]
Count = Annotated[int | None, Option(help="How many concepts to list; 5 by default.")]
Target = Annotated[str | None, Option(help="List this class's concepts instead of the winner's.")]
WithPose = Annotated[bool, Option("--pose", help="Also estimate the viewpoint.")]
WithObjects = Annotated[bool, Option("--objects", help="Also look for separate objects.")]
AsJson = Annotated[bool, Option("--json", help="Print each answer as a line of JSON.")]


@app.command()
def serve(
    host: Annotated[str | None, Option(help="127.0.0.1 by default.")] = None,
    port: Annotated[int | None, Option(help="8000 by default.")] = None,
    model: ModelName = None,
    device: DeviceName = None,
) -> None:
    """Serve the HTTP API. Each option is also a CAVE_* variable."""
    from cave_service import server  # FastAPI is slow to import, and only this command needs it

    server.serve(read_settings(host=host, port=port, model=model, device=device))


@app.command()
def classify(
    photos: Photos,
    model: ModelName = None,
    device: DeviceName = None,
    box: BoxText = None,
    concepts: Count = None,
    target: Target = None,
    pose: WithPose = False,
    as_json: AsJson = False,
    objects: WithObjects = False,
) -> int:
    """Print each photo's class and its strongest concepts."""
    jobs = find_photos(photos)
    loaded, options = _prepare(model, device, box, concepts, target, pose, objects)
    return run_jobs(jobs, lambda job: (loaded.classify(job.photo, **options), None), as_json)


@app.command()
def explain(
    photos: Photos,
    out: Annotated[
        Path | None, Option("-o", "--out", help="A picture's file, or a folder for several.")
    ] = None,
    model: ModelName = None,
    device: DeviceName = None,
    box: BoxText = None,
    concepts: Count = None,
    target: Target = None,
    pose: WithPose = False,
    exact: Annotated[
        bool, Option("--exact", help="Give each concept a backward pass of its own: slower.")
    ] = False,
    as_json: AsJson = False,
    objects: WithObjects = False,
) -> int:
    """Draw each photo's concept heatmaps, with a legend."""
    if not (out or as_json):
        raise cave.OptionError("say where the answer goes: add -o FILE.png, -o DIR or --json")
    jobs = find_photos(photos, skip=out)
    pictures = plan_pictures(jobs, out) if out else {}
    loaded, options = _prepare(model, device, box, concepts, target, pose, objects)

    def work(job: Job) -> tuple[cave.Explanation, Path | None]:
        answer = loaded.explain(job.photo, exact=exact, **options)
        if picture := pictures.get(job):
            picture.parent.mkdir(parents=True, exist_ok=True)
            answer.save(picture)
        return answer, picture

    return run_jobs(jobs, work, as_json)


@app.command()
def pack(
    model: Annotated[str, Argument(help="A bundle's folder, or a name in the model store.")],
    folder: Annotated[Path, Argument(metavar="DIR")],
    force: Annotated[
        bool, Option("--force", help="Replace a bundle that is already there.")
    ] = False,
) -> None:
    """Copy a model with its backbone inside, for archives and hosts with no network."""
    bundle = Bundle(locate(model))
    writing.pack(bundle, folder, force)
    print(printable(f"Packed {bundle.manifest.name} {bundle.manifest.version} into {folder}"))


def _prepare(
    model: str | None,
    device: str | None,
    box: str | None,
    concepts: int | None,
    target: str | None,
    pose: bool,
    objects: bool,
) -> tuple[cave.Model, dict[str, Any]]:
    """Check the options once, so that a mistake is not reported for every photo."""
    corners = None if box is None else parse_box(box)
    loaded = read_settings(model=model, device=device).load_model()
    loaded.check_options(concepts, target)
    options = {"box": corners, "concepts": concepts, "target": target}
    return loaded, options | {"pose": pose, "objects": objects}


def main() -> None:
    run_app(app)
