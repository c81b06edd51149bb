"""An answer in a few sentences."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cave.answers import (
    NOTHING_KNOWN,
    WHOLE_OBJECT,
    WHOLE_PHOTO,
    Classification,
    Contrast,
    Decision,
    Finding,
    Part,
    with_place,
)
from cave.scorecard import Difference
from cave.text import without_overrides
from cave.verdict import Verdict

MOST_NAMED, MOST_KNOWN, MOST_TOLD = 3, 12, 2
RAISED = 0.005  # of the score; a smaller rise would be shown as 0%
LEAST_NAMED = 0.15  # A part with less than this share of the strongest is no reason.


def summarise(
    answer: Classification,
    plurals: Mapping[str, str],
    hide: Sequence[str] = (),
    needed: int = 0,
    differences: Sequence[Difference] = (),
) -> str:
    """Sum up an answer. `plurals` are of the target's parts, and `hide` names what was hidden.

    `needed` is the least area that gets a label, if the box is smaller. `differences` are from
    the rival, or else from the nearest other class.
    """
    label, target = answer.label, answer.target
    shares = _listed(_reasons(answer, plurals))
    found = f"What matched {target} was {shares}." if shares else f"Nothing matched {target}."
    if needed:
        side = math.ceil(needed**0.5)
        sentences = [f"It is too small to judge: a label needs an area of {side}×{side} px."]
    elif label is None and answer.findings is not None:
        sentences = ["This is unlike all the photos that the model knows, so it gets no label."]
    elif label is None:
        first, nearest, known = _no_label(answer)
        sentences = [first, nearest if target == answer.recognition.nearest else found, known]
    elif target != label:
        sentences = [f"A{_one(label)[1:]}.", found]
    elif answer.findings is not None:
        sentences = _inspected(answer, answer.findings)
    else:
        sentences = [f"A{_one(label)[1:]}, mostly for {shares}."]
        if (others := others_than(label, answer)) and not answer.contrast:
            sentences.append(f"The nearest other class is {others[0]}.")
            sentences += _told_apart(differences, others[0]) or _look(answer.parts)
    if answer.contrast:
        sentences.append(_why_not(answer.contrast, target, plurals))
        sentences += _told_apart(differences, answer.contrast.rival)
        if not differences and any(part.rival_look for part in answer.contrast.parts):
            sentences.append("No main colour tells them apart, so compare the close-ups.")
    sentences += _doubts(answer)
    if decision := answer.decision:
        sentences.append(
            _decided(decision) if answer.findings is None else _ruled(answer, decision)
        )
    if hidden := answer.hidden:
        what = (
            _listed(hide) if len(hide) <= MOST_NAMED else f"{', '.join(hide[:MOST_NAMED])} and more"
        )
        name = hidden.label or max(hidden.logits, key=hidden.logits.__getitem__)
        before = f"it was {hidden.label}" if hidden.label else "it had no label"
        sentences.append(f"This is with {what or 'some pixels'} hidden.")
        again = [p.name for p in answer.parts[:MOST_NAMED] if p.hidden and p.name in shares]
        if again and answer.findings is None:
            sentences.append(f"Other places now match its {_listed(again)}.")
        change = _change(hidden.logits[name], answer.logits[name])
        sentences.append(f"With nothing hidden {before}, and the score of {name} {change}.")
    return without_overrides(" ".join(sentences))


def _reasons(answer: Classification, plurals: Mapping[str, str]) -> Iterator[str]:
    its = "its "
    for part in answer.parts:
        if part.share >= LEAST_NAMED * answer.parts[0].share:
            whole = part.name in (WHOLE_OBJECT, WHOLE_PHOTO)
            name = plurals.get(part.name, part.name)
            place = f"{part.place}, " if part.title != part.name else ""
            yield f"{'the ' if whole else its}{name} ({place}{part.share:.0%})"
            its = "its " if whole else ""


def _told_apart(differences: Sequence[Difference], rival: str) -> list[str]:
    """Give a sentence to each of the first few differences, unless it repeats another's colours."""
    firsts = {(each.look, each.rivals): each for each in reversed(differences)}.values()
    return [
        f"{_its(with_place(name, place))} is {look}, where {_one(rival)}'s is usually {theirs}."
        for name, place, look, theirs in [each for each in differences if each in firsts][
            :MOST_TOLD
        ]
    ]


def _look(parts: Sequence[Part]) -> list[str]:
    return [f"{_its(part.name)} is {part.look}." for part in parts[:1] if part.look]


def _its(name: str) -> str:
    return f"{'The' if name in (WHOLE_OBJECT, WHOLE_PHOTO) else 'Its'} {name}"


def _doubts(answer: Classification) -> list[str]:
    """Say so if hiding one of the main reasons raises the score."""
    least = RAISED * answer.logits[answer.target]
    names = [part.name for part in answer.parts[:MOST_NAMED] if (part.effect or 0) > least]
    if not names or answer.findings is not None:
        return []
    return [
        f"Hiding {_listed(map(_the, names), 'or')} raises the score, so do not rely on that reason."
    ]


def _change(before: float, after: float) -> str:
    if not before or abs(share := after / before - 1) < 0.005:
        return "has risen from nothing" if after and not before else "has not changed"
    return f"has {'risen' if share > 0 else 'fallen'} by {abs(share):.0%}"


def others_than(name: str, answer: Classification | Verdict) -> list[str]:
    """List the other classes, the likeliest first. Those that scored 0 go by their similarity."""
    ranks = {
        n: (-logit, -answer.similarities[n]) for n, logit in answer.logits.items() if n != name
    }
    return sorted(ranks, key=ranks.__getitem__)


def _inspected(answer: Classification, findings: Sequence[Finding]) -> list[str]:
    if not findings:
        hedge = "probably " if answer.decision and answer.decision.outcome != "pass" else ""
        return [f"Nothing clearly unusual was found, so it is {hedge}{answer.label}."]
    first, count = findings[0], len(findings)
    sentences = [f"It has {'' if first.unnamed else 'a finding: '}{first.in_words()}."]
    if first.novel and len(answer.logits) > 2:
        sentences.append(f"That is of no kind that training saw, and most like {first.label}.")
    if count > 1:
        sentences.append(f"There {'is 1' if count == 2 else f'are {count - 1}'} more.")
    return sentences


def _ruled(answer: Classification, decision: Decision) -> str:
    """Give the decision of a model with a normal class. A review says what to check."""
    if answer.label is None:
        return "The decision is to review: check the camera, and that a part is in view."
    rate = (
        f"an estimated miss rate of {100 * decision.miss_rate:g}%"
        if decision.miss_rate
        else f"a false alarm rate of {100 * (decision.false_alarm_rate or 0):g}%"
    )
    start = f"At {rate}, the decision is to {decision.outcome}"
    if decision.outcome == "pass" and answer.findings:
        return f"{start}, since that is not unusual enough."
    if decision.outcome == "pass" or (decision.outcome == "reject" and answer.findings):
        return f"{start}."
    place = answer.findings[0].box if answer.findings else answer.recognition.box
    assert place
    x, y = place.centre
    why = ": check" if decision.outcome == "review" else ", for"
    return f"{start}{why} the place at x {x:.0f}, y {y:.0f}."


def _decided(decision: Decision) -> str:
    names, more = decision.plausible, len(decision.plausible) - MOST_NAMED
    listed = f"{', '.join(names[:MOST_NAMED])} or {more} more" if more > 0 else _listed(names, "or")
    start = f"At a miss rate of {100 * (decision.miss_rate or 0):g}%"
    return f"{start}, it may be {listed}, so the decision is to {decision.outcome}."


def _no_label(answer: Classification) -> list[str]:
    found, first = answer.recognition, f"{NOTHING_KNOWN}."
    if answer.objects:
        inside = _listed(dict.fromkeys(_one(each.label) for each in answer.objects))
        first = f"No label for the whole, but a closer look finds {inside}."
    names, more = list(answer.logits), len(answer.logits) - MOST_KNOWN
    how = f"with a recognition of {found.score:.3f}, where a label needs {found.threshold:.3f}"
    return [
        first,
        f"The nearest is {found.nearest}, {how if found.score else 'but nothing matched it'}.",
        f"The model knows {', '.join(names[:MOST_KNOWN])}{f' and {more} more' * (more > 0)}.",
    ]


def _why_not(contrast: Contrast, target: str, plurals: Mapping[str, str]) -> str:
    best = max((part.margin for part in contrast.parts), default=0)
    clear = (part.title for part in contrast.parts if part.margin > LEAST_NAMED * max(best, 0))
    ahead = _listed(plurals.get(name, name) for name in clear)
    lacking = _listed(dict.fromkeys(each.name for each in contrast.missing), "or")
    reasons = [
        f"{target} matches better, most of all on {_the(ahead)}"
        if ahead
        else f"no part favours {target}",
        f"nothing here matches the {contrast.rival}'s {lacking}" if lacking else "",
    ]
    return f"Against {contrast.rival}, {', and '.join(filter(None, reasons))}."


def _the(parts: str) -> str:
    return parts if re.match(r"part \d", parts) else f"the {parts}"


def _one(name: str) -> str:
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


def _listed(items: Iterable[str], word: str = "and") -> str:
    *first, last = list(items)[:MOST_NAMED] or [""]
    return f" {word} ".join(filter(None, [", ".join(first), last]))
