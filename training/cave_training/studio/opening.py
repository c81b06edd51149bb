"""Open a model and its data for the studio, and go on from any earlier decisions."""

from pathlib import Path

from cave.bundle.manifest import FEATURES, LESSONS
from cave.bundle.reading import Bundle
from cave.errors import OptionError
from cave.progress import say
from cave_training.data.dataset import TRAIN, Dataset, key_of
from cave_training.data.reader import read_dataset
from cave_training.data.sampling import as_read_by
from cave_training.data.source import Source
from cave_training.edits.copies import beside
from cave_training.edits.journal import Journal
from cave_training.edits.log import in_words
from cave_training.edits.session import Session
from cave_training.errors import DataError
from cave_training.learners.stored import learner_of
from cave_training.packaging.draft import Draft


def open_session(
    bundle: Bundle, data: Source, work: Path | None, journal: Journal
) -> tuple[Session, Dataset]:
    if (kind := bundle.manifest.recipe.get("fit", "volumes")) not in ("evidence", "inspection"):
        raise OptionError(
            f"the studio needs a model of the evidence learner or with --normal, and this one's "
            f"is {kind}: use cave-train audit and edit"
        )
    if FEATURES not in bundle.manifest.files:
        raise OptionError(
            "the studio needs the features of the photos, which this earlier model lacks: train "
            "it again with `cave-train run DATA`, and add `--decisions FILE` to keep yours"
        )
    draft, learner = Draft.of(bundle), learner_of(bundle.manifest, work=work)
    found, dataset = journal.read(), as_read_by(read_dataset(data), bundle.manifest)
    session = Session(draft, learner, [beside(journal.path), bundle.folder / LESSONS])
    session.shelf.add(dataset)
    count, total = (
        sum(bool(session.shelf.find(key)) for key in session.plan.trained),
        len(session.plan.trained),
    )
    if 2 * count < total:
        raise DataError(
            f"{dataset.root} has {count} of the model's {total} training photos: the studio shows "
            "them and reads them again, so give it the data that the model was trained on"
        )
    if found:
        session.replay(found)
        say(f"Going on from the {len(session.steps)} decisions in {journal.path}.")
    for step in (step for step in session.steps if step.fault):
        say(f"This has no effect for now, since {step.fault}: {in_words(step.edit)}")
    keys = {key_of(item.photo.sha256, item.box) for item in dataset.objects_in(TRAIN)}
    if new := len(keys - session.plan.entries.keys()):
        say(f"It has not learnt {new} of the data's photos. To add them, `run` with --decisions.")
    session.journal = journal
    return session, dataset
