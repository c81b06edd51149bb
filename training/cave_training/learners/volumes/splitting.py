"""Put idle concepts to use.

K-Means spends concepts on Gaussians that the network has not learnt to tell from others, such as a
sofa's back. Those never win a cell, while one concept takes a third of the object.
"""

import numpy as np

from cave.arrays import Bools, Floats, unit
from cave.engine import Engine
from cave.head.matching import Head
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import TRAIN, Dataset, evenly

OBJECTS = 30  # of each class
IDLE = 0.1  # of an even share of the class's cells
STEP = 0.03  # so small that the halves win the same cells from other classes as the whole did


def split_busiest(engine: Engine, dataset: Dataset, kept: Bools | None = None) -> Head:
    """Those that are `kept` (classes, D) stay however idle, as a small part's concept must."""
    concepts = []
    for label, name in enumerate(track(dataset.classes, "Splitting concepts")):
        cells = []
        for item in evenly(dataset.objects_in(TRAIN, name), OBJECTS):
            reading = engine.read(Photo(item.scene.path), item.box, traceable=False)
            cells.append(reading.features[:, reading.match.won_by(label)].T)
        own, won = engine.head.concepts(label), unit(np.concatenate(cells))
        concepts.append(replace_idle(own, won, False if kept is None else kept[label]))
    return engine.head.with_concepts(concepts)


def replace_idle(concepts: Floats, cells: Floats, kept: Bools | bool = False) -> Floats:
    """Each of `concepts` (D, C) that wins next to none of `cells` takes half of the busiest's."""
    concepts, size = concepts.copy(), len(concepts)
    wins = np.bincount((cells @ concepts.T).argmax(axis=1), minlength=size)
    spare = (wins < IDLE * len(cells) / size) & ~np.array(kept)
    for idle in np.flatnonzero(spare) if len(cells) > 4 * size else ():
        winners = (cells @ concepts.T).argmax(axis=1)
        busiest = np.bincount(winners).argmax()
        own, whole = cells[winners == busiest], concepts[busiest].copy()
        # Part them where the cells vary most. Square to their mean, that goes through their middle.
        fixed = np.linalg.qr(np.stack([whole, own.mean(axis=0)], axis=1))[0]
        across = np.linalg.svd(own - own @ fixed @ fixed.T, full_matrices=False)[2][0]
        concepts[[busiest, idle]] = unit(whole + np.outer([STEP, -STEP], across))
    return concepts
