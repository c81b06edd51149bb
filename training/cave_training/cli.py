"""The `cave-train` command. Each of its commands is a call, with that call's keywords as flags."""

import inspect
import os
import warnings
from collections.abc import Callable
from typing import Any

from cave import CaveError, Model
from cave.flags import as_flag, help_of
from cave.terminal import complain, new_app, printable, run_app, with_version
from cave_research import commands as research
from cave_training import api, stages
from cave_training.errors import WeakModelWarning

Given = dict[str, Any]
app = with_version(new_app("Train and evaluate CAVE models."))


def _add(
    name: str,
    call: Callable[..., Any],
    show: Callable[[Any, Given], int | None] | None = None,
    failure: int = 1,
) -> None:
    """Add a command. `show` prints its result and gives its status; errors exit with `failure`."""

    def command(**given: Any) -> int | None:
        try:
            # Of several processes, only the first reports progress.
            result = call(**given, progress=os.environ.get("RANK", "0") == "0")
        except CaveError as error:
            if failure == 1:
                raise
            complain(str(error))
            return failure
        return show(result, given) if show else result

    parameters = inspect.signature(call).parameters.values()
    flags = [as_flag(each) for each in parameters if help_of(each.annotation)]
    # Unlike a call, a command has nowhere else to put its result.
    flags = [f.replace(default=f.default or f.empty) if f.name == "out" else f for f in flags]
    command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    app.command(name, help=(call.__doc__ or "").partition("\n")[0])(command)


def _bundle(model: Model | None, given: Given) -> None:
    from cave_training.evaluation.figures import figure_lines
    from cave_training.packaging.quality import rates_of

    if model:
        for line in figure_lines(model.bundle.manifest.figures):
            print(line)
        if rates := rates_of(model.engine.head):
            print(rates)
        out, faults = given["out"], model.bundle.manifest.warnings
        for line in faults:
            print(printable(f"Warning: {line}"))
        advice = "Deal with that before you rely on it. To try it" if faults else "Serve it with"
        print(printable(f"Wrote {out}. {advice}: cave serve --model {out}"))


def _edited(model: Model, given: Given) -> None:
    earlier = api.bundle_of(given["model"]).manifest.edits
    for line in model.bundle.manifest.edits[len(earlier) :]:
        print(printable(line))
    _bundle(model, given)


def _page(name: str) -> Callable[[Any, Given], int]:
    def show(result: Any, given: Given) -> int:
        print(result, printable(f"Wrote {given['out'] / name}"), sep="\n")
        return int(getattr(result, "verdict", "") == "worse")

    return show


_add("check", stages.check)
_add("poses", stages.poses)
_add("run", api.train, _bundle)
_add("fit", stages.fit)
_add("concepts", stages.concepts, _bundle)
_add("atlas", stages.atlas, _bundle)
_add("import-novum", research.import_novum, _bundle)
_add("discover", research.discover)
_add("rivals", research.rivals)
_add("evaluate", api.evaluate, _page("report.html"))
_add("table", research.table)
_add("audit", api.audit, _page("audit.html"))
_add("edit", api.edit, _edited)
_add("studio", api.studio)
_add("compare", api.compare, _page("compare.html"), failure=2)


def main() -> None:
    warnings.simplefilter("ignore", WeakModelWarning)  # They are printed with the figures.
    run_app(app)
