"""All that the page shows of a session."""

from typing import Any

import numpy as np

from cave_training.edits.log import Exclude, Label, Place, in_words
from cave_training.evaluation.figures import FOLDS, proportion
from cave_training.learners.linear import linear_by_fold
from cave_training.studio.session import Session
from cave_training.studio.suggestions import Suggestion, suggestions_of

SPOTS, OFFERED = 8, 30  # examples of a part, and new photos


class Review:
    def __init__(self, session: Session) -> None:
        self.session, shelf, first = session, session.shelf, session.first
        rows = np.flatnonzero(first.scored)
        known = first.table.summaries[rows], first.labels[rows], shelf.folds[rows]
        self._linear = np.full(shelf.trained, -1)
        self._linear[rows] = linear_by_fold(*known, len(session.model.classes))
        self._suggestions = suggestions_of(session.model.bundle, session.pointer, first)

    def state(self) -> dict[str, Any]:
        session, refit = self.session, self.session.refit
        manifest, rows = session.model.bundle.manifest, np.flatnonzero(refit.scored)
        linear = self._linear[rows] == refit.labels[rows]
        plan, inbox = session.plan, np.array(session.plan.inbox, int)
        waiting = inbox[~np.isin(inbox, [*plan.labels, *plan.excluded])]
        chances = refit.head.calibration.probabilities(refit.logits[waiting])
        confidences, undone = chances.max(axis=1), session.undone
        if isinstance(undone, Label | Exclude):  # That photo comes first, to be labelled again.
            confidences[waiting == session.shelf.number_of(undone.photo)] = 0
        return {
            "undone": undone and in_words(undone),
            "model": manifest.name,
            "classes": manifest.classes,
            "accuracy": proportion(refit.right[rows]).model_dump(),
            "linear": proportion(linear).model_dump() if self._linear.max() >= 0 else None,
            "trained": manifest.figures.get(f"accuracy.{FOLDS}"),
            "answers": np.stack(
                [rows, refit.labels[rows], refit.logits[rows].argmax(axis=1)], 1
            ).tolist(),
            "change": self._change(),
            "parts": self._parts(),
            "findings": [self._worded(each) for each in self._suggestions if self._is_open(each)],
            "waiting": len(waiting),
            "inbox": [
                {
                    "photo": int(waiting[n]),
                    "file": session.shelf.objects[waiting[n]].photo.path.name,
                    "chances": chances[n].round(4).tolist(),
                }
                for n in np.argsort(confidences, kind="stable")[:OFFERED]
            ],
            "steps": list(map(in_words, session.steps)),
        }

    def places_of(self, part: str, only: str | None = None) -> tuple[Place, ...]:
        shelf, spots = self.session.shelf, self._spots(part, only)[1]
        return tuple(Place(photo=shelf.shot(n), x=x, y=y) for n, x, y in spots)

    def _change(self) -> dict[str, Any] | None:
        if not (before := self.session.before):
            return None
        now, rows = self.session.refit, slice(self.session.shelf.trained)
        both = before.scored[rows] & now.scored[rows]
        was, is_ = before.right[rows], now.right[rows]
        return {
            "better": np.flatnonzero(both & is_ & ~was).tolist(),
            "worse": np.flatnonzero(both & was & ~is_).tolist(),
            "before": float(was.sum() / before.scored.sum()),
        }

    def _parts(self) -> list[dict[str, Any]]:
        plan, found = self.session.plan, []
        for part, concepts in plan.parts.items():
            share, spots = self._spots(part)
            classes = [plan.head.classes[label] for label, _ in concepts]
            facts = {"name": plan.called(part), "classes": classes, "share": share, "spots": spots}
            found.append({"part": part, **facts})
        return found

    def _spots(
        self, part: str, only: str | None = None
    ) -> tuple[float, list[tuple[int, int, int]]]:
        """Return the part's share of the scores, and its best places from each class in turn."""
        refit, classes = self.session.refit, self.session.plan.head.classes
        if not (concepts := self.session.plan.parts.get(part)):
            return 0, []
        slot = concepts[0][1]
        rows = np.flatnonzero(refit.scored & np.isin(refit.labels, [c for c, _ in concepts]))
        own = refit.contributions[rows, refit.labels[rows]]
        share = np.mean(own[:, slot] / own.sum(axis=1).clip(min=1e-9))
        rows = rows[np.argsort(-own[:, slot], kind="stable")]
        rows = rows[refit.table.features[refit.table.plain[rows], slot, 0].any(axis=1)]
        if only:
            rows = rows[np.array(classes)[refit.labels[rows]] == only]
        rows = rows[: 30 * SPOTS]
        turns = np.tril(refit.labels[rows, None] == refit.labels[rows]).sum(axis=1)
        chosen = rows[np.argsort(turns, kind="stable")[:SPOTS]].tolist()
        places = refit.table.middles[chosen, slot].round().astype(int).tolist()
        return float(share), [(n, x, y) for n, (x, y) in zip(chosen, places, strict=True)]

    def _is_open(self, suggestion: Suggestion) -> bool:
        plan = self.session.plan
        if suggestion["key"] in plan.dismissed:
            return False
        if suggestion["kind"] == "suspect":
            return plan.head.classes.index(suggestion["label"]) in dict(
                plan.parts[suggestion["part"]]
            )
        settled = plan.excluded | (plan.labels.keys() if suggestion["kind"] == "label" else set())
        return not settled & {suggestion["photo"], suggestion.get("other")}

    def _worded(self, suggestion: Suggestion) -> Suggestion:
        shelf = self.session.shelf
        if suggestion["kind"] == "suspect":
            return suggestion | {"name": self.session.plan.called(suggestion["part"])}
        numbers = [suggestion[key] for key in ("photo", "other") if key in suggestion]
        return suggestion | {
            "files": [(shelf.shot(n).path, shelf.objects[n].label) for n in numbers]
        }
