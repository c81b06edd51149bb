"""Answer for one job, in each of the forms that a command gives."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cave import CaveError, Classification, DeviceError, Explanation, Model
from cave.answers import Decision, Finding, FoundObject
from cave.options import in_order
from cave.outputs.guard import write_file
from cave.pictures.encoding import picture_file
from cave.terminal import printable
from cave_service.bulk.jobs import Job
from cave_service.settings import Settings


class Outcome(NamedTuple):
    text: str  # for standard output
    row: dict[str, Any]  # for the CSV; with `error`, if it failed


@dataclass(frozen=True)
class Task:
    """A command's settings and options, which are all that a worker on another machine needs."""

    settings: Settings
    explain: bool
    options: dict[str, Any]
    as_json: bool

    def run(self, model: Model, jobs: Iterable[Job]) -> Iterator[Outcome]:
        # Explanations share no pass, so more threads would only take more memory.
        return in_order(
            lambda job: self._one(model, job), jobs, 1 if self.explain else model.at_once
        )

    def _one(self, model: Model, job: Job) -> Outcome:
        options: dict[str, Any] = self.options | ({"box": job.box} if job.box else {})
        named = {"file": str(job.photo)} | ({"box": job.box} if job.box else {})
        try:
            answer = (model.explain if self.explain else model.classify)(job.photo, **options)
            if job.picture and isinstance(answer, Explanation):
                picture = answer.picture(job.photo.name)
                write_file(job.picture, picture_file(picture, job.picture))
                named["picture"] = str(job.picture)
        except DeviceError:  # every later photo would fail too
            raise
        except CaveError as error:
            row = named | {"error": str(error)}
            return Outcome(json.dumps(row) if self.as_json else "", row)
        text = json.dumps(named | answer.to_dict()) if self.as_json else _lines(job, answer)
        return Outcome(text, named | {"box": options["box"]} | _row(answer))


def _row(answer: Classification) -> dict[str, Any]:
    return {
        "label": answer.label,
        "confidence": round(answer.confidence, 6),
        **_decision(answer.decision),
        **_boxes("findings", answer.findings),
        **_boxes("objects", answer.objects),
        "recognition": round(answer.recognition.score, 6),
        "nearest": answer.recognition.nearest,
        "summary": answer.summary,
        "model": answer.model.name,
        "version": answer.model.version,
        "sha256": answer.image.sha256,
        **(vars(answer.pose) if answer.pose else {}),
        **{f"p({name})": round(chance, 6) for name, chance in answer.probabilities.items()},
    }


def _decision(decision: Decision | None) -> dict[str, str]:
    if not decision:
        return {}
    return {"decision": decision.outcome, "plausible": "; ".join(decision.plausible)}


def _boxes(column: str, found: Sequence[Finding | FoundObject] | None) -> dict[str, str]:
    if found is None:
        return {}
    return {column: "; ".join(f"{each.label} {','.join(map(str, each.box))}" for each in found)}


def _lines(job: Job, answer: Classification) -> str:
    place = f"{job.photo} at {job.box}" if job.box else job.photo
    lines = [f"{place}: {_summary(answer)}" + (f" -> {job.picture}" if job.picture else "")]
    told = any(part.look for part in answer.parts)
    if told or answer.contrast or answer.hidden or answer.decision or answer.findings:
        lines.append(f"  {answer.summary}")
    for found in answer.objects or ():
        lines.append(f"  {found.label} ({found.confidence:.1%}) at {','.join(map(str, found.box))}")
    return "\n".join(map(printable, lines))


def _summary(answer: Classification) -> str:
    if not answer.label and answer.logits[answer.target] == max(answer.logits.values()):
        found = answer.recognition
        verdict = "no label for the whole" if answer.objects else "none of this model's classes"
        verdict += f", {answer.decision.outcome}" if answer.decision else ""
        return f"{verdict} (nearest: {found.nearest}, {found.score:.3f} of {found.threshold:.3f})"
    verdict = f"{answer.label} ({answer.confidence:.1%})" if answer.label else "no known class"
    parts = ", ".join(
        f"{c.name} {c.share:.0%}" + ("" if c.effect is None else f" (hidden: {c.effect:+.3f})")
        for c in answer.parts[: len(answer.concepts)]
        if answer.findings is None
    )
    if answer.decision:
        verdict += f", {answer.decision.outcome}"
    if answer.target != answer.label:
        parts = f"for {answer.target}: {parts or 'nothing matched'}"
    if pose := answer.pose:
        parts += (
            f"; azimuth {pose.azimuth:.0f}, elevation {pose.elevation:.0f}, theta {pose.theta:.0f}"
        )
    return f"{verdict}; {parts}" if parts else verdict
