"""Check the image-text model's names: `python -m benchmarks.vocabulary DATA [WORDS]`.

It names, from their patches alone, `pascal12-mesh`'s concepts whose parts the labels know.
"""

from collections import Counter
from typing import Annotated

from typer import Argument

import cave
from benchmarks.command import Data, Subset, run
from cave.photos.decoding import Photo
from cave_training.data.dataset import TRAIN, evenly
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.export.atlas.examples import Examples
from cave_training.export.atlas.guessing import BUILT_IN, Guesser

OBJECTS = 20  # of each class


def main(data: Data, words: Annotated[str, Argument()] = BUILT_IN, subset: Subset = None) -> None:
    """Count the guessed names that agree with the labels."""
    model, dataset = cave.load("pascal12-mesh"), read_dataset(Source(data, subset), unposed=False)
    guesser, outcomes = Guesser(words), Counter[str]()
    for label, page in enumerate(model.bundle.atlas):
        known = {i: Examples() for i, c in enumerate(page.concepts) if c.named_by == "labels"}
        for item in evenly(dataset.objects_in(TRAIN, page.name), OBJECTS if known else 0):
            reading = model.engine.read(Photo(item.scene.path), item.box, traceable=False)
            for index, found in known.items():
                found.offer(item, reading, label, index)
        guesses = guesser(page.name, known)
        for index in known:
            guess, part = guesses.get(index), page.concepts[index].part
            outcomes["no word" if not guess else "right" if guess == part else "other"] += 1
            print(f"{page.name}/{index}: {part}, guessed {guess}", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    run(main)
