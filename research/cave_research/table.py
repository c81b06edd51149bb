"""`cave-train table`: merge reports, with the mean and spread of runs that differ only by seed."""

import fnmatch
import json
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from cave.errors import OptionError
from cave_training.evaluation.figures import Figure
from cave_training.evaluation.report.document import Report
from cave_training.learners.volumes.recipe import VolumesRecipe

FIT = "fit."  # the prefix of `discover`'s options


def merge(
    reports: Sequence[Report],
    patterns: Sequence[str] = (),
    detail: Literal["inline", "columns"] | None = None,
) -> list[list[str]]:
    """Return a header, and a row for each figure that matches a pattern. Each setting is a column.

    With `detail`, columns are named after their models, and figures have their intervals and n.
    """
    groups: dict[str, list[Report]] = defaultdict(list)
    for report in reports:
        groups[json.dumps(_setting(report), sort_keys=True)].append(report)
    settings = [json.loads(key) for key in groups]
    keys = sorted({key for setting in settings for key in setting})
    varied = [key for key in keys if _varies(key, settings)]

    names = list(dict.fromkeys(name for report in reports for name in report.figures))
    chosen = [n for n in names if not patterns or any(fnmatch.fnmatchcase(n, p) for p in patterns)]
    if not chosen:
        raise OptionError(f"no figure matches --figures; the reports hold {', '.join(names)}")
    titles = [_title(s, varied, runs) for s, runs in zip(settings, groups.values(), strict=True)]
    rows = [[name, *(_cell(runs, name) for runs in groups.values())] for name in chosen]
    if detail:
        titles = _named(settings, varied, list(groups.values()))
        for row, name in zip(rows, chosen, strict=True):
            for column, runs in enumerate(groups.values(), 1):
                interval, n = _support(runs, name)
                if detail == "columns":
                    row += [interval, n]
                elif n:
                    row[column] += f" ({interval}{', ' if interval else ''}n={n})"
    if detail == "columns":
        titles += [f"{title}: {what}" for title in titles for what in ("95% interval", "n")]
    return [["figure", *titles], *rows]


def _setting(report: Report) -> dict[str, Any]:
    """Return all that tells two runs apart, except their seeds and which measures they took."""
    alike = "seed", "measure", "levels", "split", "masking"
    # A report from before a key existed was made with its default.
    options = {"method": "cave", "precision": "fp32", "fitted": False, "rasteriser": "embree"}
    options |= {k: v for k, v in report.options.items() if k not in alike}
    recipe = {
        k: field.get_default(call_default_factory=True)
        for k, field in VolumesRecipe.model_fields.items()
        if not field.is_required()
    }
    recipe = {
        k: v for k, v in (recipe | report.recipe).items() if k not in ("seed", "credit", "terms")
    }
    data = {
        "data": f"{report.data['name']} ({str(report.data['fingerprint'])[:6]})",
        "split": report.data["split"],
    }
    trained_on = {"trained_on": report.model["trained_on"][:6]}
    trained_on["edits"] = report.model.get("edits", "")  # An edit keeps its model's recipe.
    fit = {k: v for k, v in report.details.get("discovery", {}).items() if k != "seed"}
    return options | data | trained_on | _flat(recipe, "recipe.") | _flat(fit, FIT)


def _varies(key: str, settings: Sequence[Mapping[str, Any]]) -> bool:
    """Tell whether `key` differs between settings.

    A discovery's option is compared only among runs of one method.
    """
    values = defaultdict(set)
    for setting in settings:
        values[setting["method"] if key.startswith(FIT) else ""].add(json.dumps(setting.get(key)))
    return any(len(found) > 1 for found in values.values())


def _flat(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _title(
    setting: Mapping[str, Any], varied: Sequence[str], runs: Sequence[Report], named: bool = False
) -> str:
    words = [f"{key}={_word(setting[key])}" for key in varied if setting.get(key) not in (None, [])]
    names = ", ".join(dict.fromkeys(run.model["name"] for run in (runs if named else runs[:1])))
    title = ": ".join(filter(None, [names if named or not words else "", ", ".join(words)]))
    # Reports of different measures fill one column, and are no repeats of each other.
    figures = {name for run in runs for name in run.figures}
    count = max((len(_repeats(runs, name)) for name in figures), default=1)
    return f"{title} ({count} runs)" if count > 1 else title


def _named(
    settings: Sequence[Mapping[str, Any]], varied: Sequence[str], groups: Sequence[Sequence[Report]]
) -> list[str]:
    """Title each column by its model, and then by how it was measured.

    The recipe is shown only if the titles would otherwise be ambiguous.
    """
    measuring = [k for k in varied if not k.startswith(("recipe.", "trained_on", "edits"))]
    for keys in measuring, varied:
        titles = [_title(s, keys, runs, True) for s, runs in zip(settings, groups, strict=True)]
        if len(set(titles)) == len(titles):
            break
    return titles


def _support(runs: Sequence[Report], name: str) -> tuple[str, str]:
    """Return a figure's interval and n. A mean over seeds shows its deviation and no interval."""
    found = [figure for run in runs if (figure := run.figures.get(name))]
    sizes = "/".join(map(str, sorted({figure.n for figure in found})))
    return found[0].interval() if found and "±" not in _cell(runs, name) else "", sizes


def _word(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _cell(runs: Sequence[Report], name: str) -> str:
    """Format a figure's mean, with the sample deviation if several seeds measured it."""
    if not (found := _repeats(runs, name)):
        return ""
    first, values = found[0], [figure.value for figure in found]
    spread = f" ± {first.text(statistics.stdev(values))}" if len(values) > 1 else ""
    return first.text(statistics.mean(values)) + spread


def _repeats(runs: Sequence[Report], name: str) -> list[Figure]:
    """Return a figure from each run. A run made twice counts once, unless it gave another value."""
    return list({(*_seeds(r), f.text()): f for r in runs if (f := r.figures.get(name))}.values())


def _seeds(report: Report) -> tuple[object, ...]:
    fit = report.details.get("discovery", {})
    return report.model["version"], report.options["seed"], fit.get("seed")
