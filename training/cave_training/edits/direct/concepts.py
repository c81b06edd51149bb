"""Switch a concept off, or drop a class."""

from dataclasses import replace

import numpy as np

from cave.errors import OptionError, quoted
from cave_training.learners.base import editable
from cave_training.packaging.draft import Draft


def switched_off(draft: Draft, label: int, index: int) -> Draft:
    page, entries = draft.pages[label], list(draft.entries)
    if page.concepts[index].off:
        return draft
    if sum(not facts.off for facts in page.concepts) == 1:
        raise OptionError(f"that would leave {quoted(page.name)} no concept: use --drop")
    concepts = list(page.concepts)
    concepts[index] = concepts[index].model_copy(update={"off": True})
    entries[label] = entries[label].with_page(replace(page, concepts=concepts))
    called = draft.renames.applied(page).names[index]
    return replace(draft, entries=entries).changed(
        editable(draft.head).switched_off(label, index),
        f"The concept {page.name}/{index} ({called}) was switched off.",
    )


def without(draft: Draft, name: str) -> Draft:
    head = editable(draft.head)
    label = head.classes.index(name)
    others = np.delete(np.arange(len(head.classes)), label).tolist()
    draft = replace(
        draft,
        entries=[draft.entries[n] for n in others],
        renames=draft.renames.within([draft.pages[n] for n in others]),
        baseline=draft.baseline and {key: own[others] for key, own in draft.baseline.items()},
    )
    head = replace(head.without(label), names=[head.names[n] for n in others])
    return draft.changed(head, f"The class {name} was dropped.")
