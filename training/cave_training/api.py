"""The public calls. Each imports torch only once it runs, so that bad arguments fail at once."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field
from typer import Argument, Option

from cave import Model, OptionError, load
from cave.bundle.manifest import Poses
from cave.bundle.reading import Bundle, locate
from cave.bundle.writing import check_target
from cave.photos.decoding import PHOTO_SUFFIXES
from cave.progress import say
from cave.schema import Typed
from cave_training import arguments as args
from cave_training.arguments import AnyModel, Several, call
from cave_training.data.source import Source
from cave_training.edits.log import EditLog
from cave_training.errors import WeakModelWarning
from cave_training.evaluation.options import Options
from cave_training.folders import page_folder, report_folder
from cave_training.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.recipes import parse_overrides

if TYPE_CHECKING:
    from cave_training.auditing.report import Audit
    from cave_training.evaluation.comparison import Comparison
    from cave_training.evaluation.report.document import Report

Data = Annotated[Source, args.DATA]


@dataclass(frozen=True)
class FitOptions:
    recipe: args.RecipeName = None
    poses: Annotated[
        Poses | None,
        Option(
            help="labelled estimates viewpoints only for a class with none, estimated ignores any "
            "labels, and none learns without them. The default is none if the data has no "
            "viewpoint, and else labelled."
        ),
    ] = None
    normal: Annotated[
        str | None,
        Option(metavar="CLASS", help="The class that is the absence of the others, such as good."),
    ] = None
    estimator: args.EstimatorName = DEFAULT_ESTIMATOR
    seed: Annotated[int | None, Option(help="The recipe's by default.")] = None
    set: args.Overrides = ()
    work: args.Work = None

    def fit(self, data: Source, editable: bool = False) -> Any:
        keys = {"seed": self.seed, "poses": self.poses, "normal": self.normal}
        changes = parse_overrides(self.set) | {k: v for k, v in keys.items() if v is not None}
        from cave_training import pipeline

        return pipeline.fit(data, self.recipe, changes, self.work, str(self.estimator), editable)


@call()
def train(
    data: Data,
    out: args.NewBundle,
    *,
    options: FitOptions,
    decisions: Annotated[
        Path | None, Option(metavar="FILE", help="Then make this log's edits again.")
    ] = None,
    force: args.Force = False,
) -> Model | None:
    """Train a model and write its bundle. Run it again to resume after an interruption.

    It returns the model, loaded. Under torchrun, all processes but the first return None.
    """
    check_target(out, force)
    found = EditLog.read(decisions) if decisions else None
    if not (done := options.fit(data, editable=bool(found))):
        return None
    from cave_training.packaging.assembly import drafted, write

    fitted, learner, training = done
    draft, dataset = drafted(fitted, learner, training), training.dataset
    if found and decisions:
        from cave_training.edits.replaying import replayed

        draft, dataset = replayed(draft, learner, dataset, found, decisions)
    write(draft, learner, dataset, out, force)
    for line in (model := load(out)).bundle.manifest.warnings:
        warnings.warn(line, WeakModelWarning, stacklevel=3)
    return model


@call()
def evaluate(
    model: args.ModelName,
    data: Data,
    out: Annotated[
        Path | None, Option(help="The folder for report.html, report.json and predictions.csv.")
    ] = None,
    *,
    options: Options,
    cad: Annotated[
        Path | None, Option(help="The meshes for 3D-C; cad/ beside the CSV by default.")
    ] = None,
    work: args.Work = None,
    force: args.Force = False,
) -> "Report":
    """Measure a model on labelled photos."""
    bundle = bundle_of(model)
    if out:
        report_folder(out).check(force, [data.path])
    from cave_training.evaluation.runner import evaluate

    return evaluate(bundle, replace(data, scoring=True), out, options, cad, work).saved(out)


@call("background")
def audit(
    model: args.ModelName,
    data: Data,
    out: Annotated[Path | None, Option(help="The folder for audit.html and audit.json.")] = None,
    *,
    force: args.Force = False,
) -> "Audit":
    """Look for shortcuts in a model, and for wrong labels and near-duplicates in its data."""
    bundle = bundle_of(model)
    if out:
        page_folder(out, "audit").check(force, [data.path])
    from cave_training.auditing.report import audit

    name = str(bundle.folder if isinstance(model, Model) else model)
    command = ["cave-train", "edit", name, *data.flags(), "--data", str(data.path)]
    return audit(bundle, data, out, [*command, "--out", str(_beside(Path(name)))]).saved(out)


@call()
def edit(
    model: args.ModelName,
    out: args.NewBundle,
    *,
    off: Annotated[
        Several[str], Option(metavar="CONCEPT_ID", help="Switch this concept off.")
    ] = (),
    add: Annotated[
        Several[Path],
        Option(metavar="CLASS_FOLDER", help="Learn a class from the ten or more photos in it."),
    ] = (),
    drop: Annotated[Several[str], Option(metavar="CLASS", help="Remove this class.")] = (),
    name: Annotated[
        Mapping[str, str] | Several[str],
        Typed(list[str] | None),
        Option(metavar="PART_OR_CONCEPT=TEXT", help="Name a part in every class, or one concept."),
    ] = (),
    teach: Annotated[
        Path | None, Option(metavar="DATA", help="Learn from these corrected photos, however few.")
    ] = None,
    data: Annotated[Source | None, Option(help="Calibrate and measure again on this.")] = None,
    work: args.Work = None,
    force: args.Force = False,
) -> Model:
    """Name parts, correct mistakes, switch concepts off, or add and drop classes, in a copy."""
    if not (off or add or drop or name or teach or data):
        raise OptionError(
            "there is nothing to change: give --name, --teach, --off, --add, --drop or --data"
        )
    if teach and teach.suffix.lower() in PHOTO_SUFFIXES:
        raise OptionError(f"--teach takes class folders: put {teach.name} in corrected/ITS_CLASS/")
    bundle = bundle_of(model)
    if out.resolve().is_relative_to(bundle.folder.resolve()):
        raise OptionError("an edit never changes the old model: give --out another folder")
    check_target(out, force)
    from cave_training.edits.changes import Changes
    from cave_training.edits.edit import edit

    edit(bundle, Changes(name, off, drop, add, teach, data), out, force, work)
    return load(out)


@call()
def studio(
    model: args.ModelName,
    data: Data,
    *,
    port: Annotated[int, Field(ge=0, lt=2**16), Option(help="On this machine only.")] = 8001,
    work: args.Work = None,
) -> None:
    """Serve a page on which to review a model, name its parts, correct it and save it."""
    from cave_training.edits.journal import Journal
    from cave_training.studio import web
    from cave_training.studio.opening import open_session
    from cave_training.studio.review import Review

    folder = (bundle := bundle_of(model)).folder.resolve()
    with Journal(folder) as journal, web.listen(port) as listener:
        session, dataset = open_session(bundle, data, work, journal)
        review = Review(Model(bundle), session, dataset, data.path)
        app, address = web.new_app(review, lambda: _beside(folder), listener.getsockname()[1])
        say(f"The studio is at {address} until you press Ctrl+C.")
        web.serve(app, listener)


@call("background")
def compare(
    old: Annotated[AnyModel, Argument(help="The model in use: a folder, or a name in the store.")],
    new: Annotated[AnyModel, Argument(help="The model that might replace it.")],
    data: Data,
    out: Annotated[
        Path | None, Option(help="The folder for compare.html and compare.json.")
    ] = None,
    *,
    split: args.Split = None,
    fitted: args.Fitted = False,
    force: args.Force = False,
) -> "Comparison":
    """Run two models on the same objects. The command exits 1 if NEW is worse, and 2 on error."""
    if out:
        page_folder(out, "compare").check(force, [data.path])
    from cave_training.evaluation.comparison import compare

    models = [each if isinstance(each, Model) else load(each) for each in (old, new)]
    return compare(models, data, out, split, fitted).saved(out)


def bundle_of(model: str | Path | Model) -> Bundle:
    return model.bundle if isinstance(model, Model) else Bundle(locate(model))


def _beside(model: Path) -> Path:
    """Return an unused path beside `model` for its edited copy."""
    named = model if model.name not in ("", "..") else model.resolve()
    names = (named.with_name(f"{named.name}-mended{n if n > 1 else ''}") for n in count(1))
    return next(name for name in names if not name.exists())
