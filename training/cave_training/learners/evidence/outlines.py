"""Learn what the object looks like, without class labels.

A linear guess gives rough outlines. A perceptron then learns them, also closer and partly covered.
"""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import binary_erosion
from threadpoolctl import threadpool_limits
from torch import nn
from torch.nn import functional

from cave.arrays import Floats, Weights, unit
from cave.close_ups.engine import allowed_in
from cave.close_ups.finder import Finder, firmly_on, zoom
from cave.close_ups.outline import object_scores
from cave.close_ups.shots import Shot
from cave.close_ups.windows import around, crop, paste, ramp
from cave.extractor.network import network_input
from cave.photos.decoding import Photo
from cave.photos.framing import Frame
from cave_training.data.dataset import Object
from cave_training.data.masks import read_masks
from cave_training.learners.evidence.reader import Reader
from cave_training.learners.evidence.seeds import Glance, best_guess, is_labelled
from cave_training.learners.evidence.views import covered

AROUND_POINTS = 0.15  # of their span: how far an object is taken to reach beyond its keypoints
LEAST_LABELLED = 5  # So many boxes, masks or keypoints say that there is an object.
STEEPNESS = 6.0  # log-odds for each unit of the guess's score
HIDDEN, STEPS, BATCH, RATE, DROPOUT = 64, 600, 512, 4e-3, 0.2
BARE = Finder({"mean": np.zeros(1, np.float32)})  # It can look, and leaves tokens as they are.


class Outlines:
    """A survey of the `objects`. `crowded` has the hashes of photos with several."""

    def __init__(self, reader: Reader, objects: Sequence[Object], crowded: frozenset[str]) -> None:
        self._reader, self._crowded = reader, crowded
        self._glances = list(reader.each(self._glance, objects, "Looking for the object"))
        kept = np.concatenate([each.look.shot.kept > 0 for each in self._glances])
        tokens = np.concatenate([each.look.tokens for each in self._glances])[kept]
        self.mean, self._guess = tokens.mean(axis=0), best_guess(self._glances)

    @property
    def show_object(self) -> bool:
        """Tell whether the photos show an object. Accuracy cannot, since a shortcut would win."""
        labelled = sum(is_labelled(each.item) for each in self._glances)
        return labelled >= min(LEAST_LABELLED, len(self._glances)) or self._guess.clear

    def weights(self) -> Weights:
        """Fit the perceptron, and return the finder's weights that make an outline."""
        found = self._reader.each(self._examples, self._glances, "Learning the outline")
        tokens, targets = map(np.concatenate, zip(*found, strict=True))
        with threadpool_limits(1):  # Its rounding would depend on the number of threads.
            fitted = _perceptron(unit(tokens - self.mean), targets, self._reader.seed)
        return fitted | {"ground": self._guess.ground - self.mean}

    def _glance(self, item: Object) -> Glance:
        reader, side = self._reader, self._reader.sizes.look
        # A box teaches most where its whole photo is in view.
        widened = item.photo.sha256 not in self._crowded and reader.random(item).random() < 0.5
        frame = reader.framing.frame(item.photo.size, item.photo.whole if widened else item.box)
        image, room = _drawn(item, frame)
        window = around(room.shape)
        attended: list[Floats] = []

        def read(shots: Sequence[Shot]) -> list[Floats]:
            attended.extend(reader.attended(shots[0]))
            return attended[:1]

        look = BARE.look(read, image, room, window, reader.sizes)
        kept = look.shot.kept.reshape(side, side) > 0
        rim, inside, exact = (kept & ~binary_erosion(kept)).ravel(), *_inside(item, frame)
        most = crop(inside, window, kept.shape) / crop(room, window, kept.shape).clip(min=1e-6)
        most = most.ravel().clip(0, 1)

        points = frame.to_canvas(np.reshape([(p.x, p.y) for p in item.keypoints], (-1, 2)))
        at = ((points - window[:2]) / (window[2] - window[0]) * side).astype(int)
        marked = at.clip(0, side - 1) @ (1, side)
        return Glance(item, frame, look, rim, attended[1], marked, most, exact)

    def _examples(self, glance: Glance) -> tuple[Floats, Floats]:
        """Return tokens and their targets: the glance's, and those of a covered copy."""
        reader, (window, shot, _, tokens) = self._reader, glance.look
        side, random = reader.sizes.look, reader.random(glance.item, 1)
        odds = STEEPNESS * (tokens @ self._guess.slope - self._guess.middle)
        scores = object_scores(odds, tokens, shot.kept * (glance.most > 0), self._guess.ground)
        targets = glance.most if glance.exact else ramp(scores, 0.3, 0.7) * glance.most
        targets = targets.reshape(side, side).astype(np.float32)

        image, room = _drawn(glance.item, glance.frame)
        image, hidden = covered(image, random)
        shown = paste(targets, window, room.shape) * ~hidden
        sizes = reader.sizes._replace(look=reader.sizes.glance)
        if random.random() < 0.5 and targets.max() > 0.6:
            sizes, (window, room) = reader.sizes, zoom(firmly_on(targets), window, room)
        other = BARE.look(reader, image, room, window, sizes)
        kept = np.append(shot.kept, other.shot.kept) > 0
        both = np.append(targets, crop(shown, window, (sizes.look, sizes.look)))
        return np.vstack([tokens, other.tokens])[kept], both[kept]


def _drawn(item: Object, frame: Frame) -> tuple[Floats, Floats]:
    """Return the canvas, and its pixels that show the photo, even beyond the object's box."""
    room = allowed_in(Frame(frame.framing, frame.region, frame.region, frame.placed))
    return network_input(frame.draw(Photo(item.photo.path))), room


def _inside(item: Object, frame: Frame) -> tuple[Floats, bool]:
    """Return the canvas's pixels that labels leave to the object, and whether that is a mask."""
    mask, exact = Image.new("1", frame.region.size, 1), False
    if item.outlined:
        masks = read_masks(item)
        mask, exact = Image.fromarray(masks.whole).crop(frame.region), masks.source != "box"
    elif len(item.keypoints) > 2:
        points = np.array([(point.x, point.y) for point in item.keypoints]) - frame.region[:2]
        reach = AROUND_POINTS * np.ptp(points, axis=0).max()
        corners = np.concatenate([points.min(axis=0) - reach, points.max(axis=0) + reach])
        mask = Image.new("1", frame.region.size)
        mask.paste(1, tuple(corners.round().astype(int).tolist()))
    canvas = Image.new("1", (frame.framing.width, frame.framing.height))
    canvas.paste(mask.resize(frame.placed.size), frame.placed[:2])
    return np.asarray(canvas).astype(np.float32), exact


def _perceptron(tokens: Floats, targets: Floats, seed: int) -> Weights:
    torch.manual_seed(seed)
    gain = tokens.shape[1] ** 0.5 / 2  # brings a unit vector's values near 1
    inputs, wanted = torch.from_numpy(gain * tokens).float(), torch.from_numpy(targets).float()
    first, last = nn.Linear(tokens.shape[1], HIDDEN), nn.Linear(HIDDEN, 1)
    optimiser = torch.optim.AdamW([*first.parameters(), *last.parameters()], RATE, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for rows in torch.randint(len(tokens), (STEPS, BATCH)):
        odds = last(first(functional.dropout(inputs[rows], DROPOUT)).relu())[:, 0]
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(odds, wanted[rows], 1 + wanted[rows]).backward()
        optimiser.step()
        schedule.step()
    hidden, lift, output, shift = (
        values.detach().numpy() for values in (*first.parameters(), *last.parameters())
    )
    return {"hidden": gain * hidden.T, "lift": lift, "output": output[0], "shift": shift}
