"""All that the page shows of a session."""

from pathlib import Path
from typing import Any

import numpy as np

from cave import Model
from cave.arrays import Bools
from cave_training.data.dataset import TRAIN, Dataset
from cave_training.edits.close_ups.plan import CloseUpPlan
from cave_training.edits.editor import Refit
from cave_training.edits.log import Defect, Dismiss, Edit, Label, Use, in_words
from cave_training.edits.session import Session
from cave_training.evaluation.figures import proportion
from cave_training.studio.suggestions import Suggestion, suggestions_of

OFFERED, TYPICAL = 100, 3  # new photos, and examples of a class


class Review:
    def __init__(self, model: Model, session: Session, dataset: Dataset, data: Path) -> None:
        self.model, self.session, self.dataset, self.data = model, session, dataset, data
        fit = session.refit.fit
        answers = fit.validation().baseline
        pairs = zip(np.flatnonzero(fit.scored), answers, strict=True)
        self._linear = {fit.entries[n].key: fit.head.classes[c] for n, c in pairs if c >= 0}
        self._suggestions = suggestions_of(model, session, dataset)
        self._known = {entry.sha256 for entry in session.plan.stored.values()}
        self._known |= {photo.sha256 for photo in dataset.photos if photo.split != TRAIN}
        self._before: Refit | None = None  # the fit before the last change
        self._undone: Edit | None = (
            None  # the edit that was taken back, if that was the last change
        )

    def decide(self, edit: Edit) -> None:
        if isinstance(edit, Dismiss):
            texts = (each["text"] for each in self._findings() if each["key"] == edit.finding)
            edit = edit.model_copy(update={"text": next(texts, None)})
        before = self.session.refit
        if self.session.decide(self.session.with_places(edit)):
            self._before, self._undone = before, None

    def undo(self, step: str) -> None:
        before = self.session.refit
        self._before, self._undone = before, self.session.remove(step)

    def state(self) -> dict[str, Any]:
        session, refit = self.session, self.session.refit
        fit, entries = refit.fit, session.plan.entries
        scored = {fit.entries[n].key: n for n in np.flatnonzero(fit.scored).tolist()}
        linear = [self._linear[k] == entries[k].label for k in scored if k in self._linear]
        answers = np.where(_shown_right(refit), fit.labels, fit.logits.argmax(axis=1))
        return {
            "model": self.model.name,
            "classes": session.plan.classes,
            "outlines": isinstance(plan := session.plan, CloseUpPlan) and plan.finder.outlines,
            "normal": self.model.bundle.manifest.normal,
            "decided": self._decided(),
            "accuracy": proportion(fit.right[fit.scored]).model_dump(),
            "linear": proportion(linear).model_dump() if linear else None,
            "answers": [(key, int(fit.labels[n]), int(answers[n])) for key, n in scored.items()],
            "lessons": refit.lessons,
            "left_out": [key for key, entry in entries.items() if entry.left_out]
            + sorted(session.plan.refused),
            "change": self._change(),
            "undone": self._undone and in_words(self._undone),
            "parts": self._parts(),
            "findings": self._findings(),
            "earlier": list(map(in_words, session.earlier)),
            "steps": [
                {"id": id_, "text": in_words(edit), "fault": fault, "photo": self._photo_of(edit)}
                for id_, edit, _, fault in session.steps
            ],
            **self._inbox(),
        }

    def label_of(self, key: str) -> str:
        entry = self.session.plan.entries.get(key) or self.session.shelf.find(key)
        return entry.label if entry else ""

    def _decided(self) -> dict[str, list[str]] | None:
        """Sort the photos of a model with a normal class by their labels and decisions."""
        head, fit, lessons = (
            self.session.refit.head,
            self.session.refit.fit,
            self.session.refit.lessons,
        )
        if head.normal is None:
            return None
        found: dict[str, list[str]] = {
            name: [] for name in ("passed", "alarms", "stopped", "escaped")
        }
        for n in np.flatnonzero(fit.scored):
            key, good = fit.entries[n].key, fit.labels[n] == head.normal
            ruling = head.ruling(head.calibration.probabilities(fit.logits[n]), True, None)
            right = lessons.get(key, ruling is not None and (ruling.outcome == "pass") == good)
            names = ("passed", "alarms") if good else ("stopped", "escaped")
            found[names[not right]].append(key)
        return found

    def _photo_of(self, edit: Edit | None) -> str | None:
        return (
            self.session.shelf.know(edit.photo) if isinstance(edit, Label | Use | Defect) else None
        )

    def _change(self) -> dict[str, Any] | None:
        if not self._before or self._before is self.session.refit:
            return None
        was, now = (
            {r.fit.entries[n].key: right[n] for n in np.flatnonzero(r.fit.scored)}
            for r in (self._before, self.session.refit)
            for right in [_shown_right(r)]
        )
        return {
            "better": [key for key in now if now[key] > was.get(key, now[key])],
            "worse": [key for key in now if now[key] < was.get(key, now[key])],
            "before": float(self._before.fit.right.sum() / self._before.fit.scored.sum()),
        }

    def _inbox(self) -> dict[str, Any]:
        session, plan, folders, waiting = self.session, self.session.plan, [], dict[str, None]()
        for folder in plan.folders:
            keys, unreadable = session.shelf.take_in(folder)
            new = [key for key in keys if session.shelf.shot(key).sha256 not in self._known]
            counts = {"new": len(new), "known": len(keys) - len(new)}
            folders.append({"name": Path(folder).name, **counts, "unreadable": unreadable})
            open_ = (key for key in new if key not in plan.changed and key not in plan.refused)
            waiting |= dict.fromkeys(filter(session.shelf.find, open_))
        offered = []
        if keys := list(waiting):
            chances = session.editor.chances(session.refit.head, keys).astype(float)
            # A photo whose label was taken back comes first, to be labelled again.
            sureness = chances.max(axis=1) * (np.array(keys) != self._photo_of(self._undone))
            for n in np.argsort(sureness, kind="stable")[:OFFERED]:
                file = session.shelf.shot(keys[n]).path
                offered.append(
                    {"photo": keys[n], "file": file, "chances": chances[n].round(4).tolist()}
                )
        return {"folders": folders, "waiting": len(waiting), "inbox": offered}

    def _parts(self) -> list[dict[str, Any]]:
        plan, fit, found = self.session.plan, self.session.refit.fit, list[dict[str, Any]]()
        for part, concepts in plan.parts.items() if fit.head.normal is None else ():
            on, off = (
                [c[0] for c in concepts if plan.is_off(c) == state] for state in (False, True)
            )
            rows = np.flatnonzero(fit.scored & np.isin(fit.labels, on))
            own = fit.contributions[rows, fit.labels[rows]]
            shares = own[:, concepts[0][1]] / own.sum(axis=1).clip(min=1e-9)
            found.append(
                {
                    "part": part,
                    "name": plan.called(part),
                    "classes": [plan.classes[label] for label in on],
                    "off": [plan.classes[label] for label in off],
                    "share": float(shares.mean()) if len(rows) else 0,
                    "spots": [(key, place.x, place.y) for key, place in self.session.spots(part)],
                }
            )
        return found

    def _findings(self) -> list[Suggestion]:
        return [self._worded(each) for each in self._suggestions if self._is_open(each)]

    def _is_open(self, finding: Suggestion) -> bool:
        plan = self.session.plan
        if finding["key"] in plan.dismissed:
            return False
        if finding["kind"] == "suspect":
            own = plan.parts.get(finding["part"], ())
            return any(plan.classes[c[0]] == finding["label"] and not plan.is_off(c) for c in own)
        entries = filter(
            None, (plan.entries.get(finding.get(side, "")) for side in ("photo", "other"))
        )
        return not any(e.left_out or (e.taught and finding["kind"] == "label") for e in entries)

    def _worded(self, finding: Suggestion) -> Suggestion:
        if finding["kind"] == "suspect":
            name = self.session.plan.called(finding["part"])
            return finding | {"text": f"{finding['label']}, {name}. {finding['reason']}"}
        file, label = self.session.shelf.shot(key := finding["photo"]).path, self.label_of(key)
        if finding["kind"] == "duplicate":
            other = self.session.shelf.shot(finding["other"]).path
            both = f"{file} ({label}) and {other} ({self.label_of(finding['other'])})"
            return finding | {"text": f"{both} are nearly the same."}
        typical = [(name, self._typical(name, but=key)) for name in (label, finding["label"])]
        text = f"{file} is labelled {label}, and looks more like {finding['label']}."
        return finding | {"text": text, "typical": typical}

    def _typical(self, name: str, but: str) -> list[str]:
        """Return the photos of a class that score best as that class."""
        fit = self.session.refit.fit
        label = fit.head.classes.index(name) if name in fit.head.classes else -1
        rows = np.flatnonzero(fit.scored & (fit.labels == label))
        best = (
            fit.entries[n].key for n in rows[np.argsort(-fit.logits[rows, label])[: 3 * TYPICAL]]
        )
        return [key for key in best if key != but and self.session.shelf.find(key)][:TYPICAL]


def _shown_right(refit: Refit) -> Bools:
    """Mark the objects that their folds get right, or if they are taught, the saved model."""
    return np.array(
        [
            refit.lessons.get(e.key, right)
            for e, right in zip(refit.fit.entries, refit.fit.right, strict=True)
        ]
    )
