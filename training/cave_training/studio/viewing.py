"""The pictures of one photo: itself, a patch of it, its outline, and its explanation."""

import copy
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from cave import Explanation, Model
from cave.arrays import Floats
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_training.data.dataset import Object
from cave_training.edits.session import Session

LONGEST, PATCH = 1024, 224  # pixels
REACH = 0.2  # A patch reaches this share of the object's long side on each side of its spot.
GREY, DIMMED = (124, 116, 104), 0.62  # What the model does not read is faded so far to grey.


def picture(item: Object, side: int = LONGEST) -> Image.Image:
    scale = min(max(side, 16), LONGEST) / max(item.photo.size)
    width, height = (max(1, round(length * scale)) for length in item.photo.size)
    return Photo(item.photo.path).crop(item.photo.whole, (width, height))


def patch(item: Object, at: Floats) -> Image.Image:
    """Return the surroundings of a place, with a ring on it."""
    side = max(1, min(round(2 * REACH * max(item.box.size)), *item.photo.size))
    corner = np.nan_to_num(at - side / 2).clip(0, np.subtract(item.photo.size, side))
    left, top = corner.astype(int).tolist()
    found = Photo(item.photo.path).crop(Box(left, top, left + side, top + side), (PATCH, PATCH))
    spot = ((at - (left, top)) * PATCH / side).tolist()
    for colour, radius, line in ("black", 22, 6), ("white", 21, 3):
        ImageDraw.Draw(found).circle(spot, radius, outline=colour, width=line)
    return found


def outlined(session: Session, item: Object) -> Image.Image:
    """Return the photo with all that the model does not read faded, and a line around the rest."""
    photo = picture(item)
    if not (read := session.editor.read_pixels(session.plan, item)):
        return photo
    frame, shown = read
    region = Box(*(round(x * photo.width / item.photo.size[0]) for x in frame.region))
    own = Image.fromarray((255 * shown.clip(0, 1)).astype(np.uint8)).crop(frame.placed)
    mask = Image.new("L", photo.size)
    mask.paste(own.resize(region.size, Image.Resampling.BILINEAR), region[:2])
    mask = mask.point(lambda value: 255 * (value > 127))
    faded = Image.blend(photo, Image.new("RGB", photo.size, GREY), DIMMED)
    faded.paste("black", mask=mask.filter(ImageFilter.MaxFilter(9)))
    faded.paste("white", mask=mask.filter(ImageFilter.MaxFilter(5)))
    return Image.composite(photo, faded, mask)


def explain(model: Model, session: Session, key: str) -> Explanation:
    """Explain an object as it is counted."""
    refit, plan, item = session.refit, session.plan, session.shelf.need(key)
    head = session.editor.head_for(refit, key)
    model = copy.copy(model)
    model.engine, model.bundle = replace(model.engine, head=head), copy.copy(model.bundle)
    model.bundle.atlas = copy.copy(model.bundle.atlas)
    model.bundle.atlas[:] = map(plan.renames.applied, plan.pages)
    model.classes, model.most_listed = head.classes, head.most_listed
    box = None if item.box == item.photo.whole else item.box
    return model.explain(item.photo.path, box=box, concepts=head.most_concepts)
