"""Drawings alone on white: `python -m benchmarks.drawings NotoColorEmoji.ttf [MODEL]`.

The font's pictures are by other hands than any training view. Their names give their classes.
"""

import unicodedata
from pathlib import Path
from typing import Annotated

from PIL import Image, ImageDraw, ImageFont
from typer import Argument

import cave
from benchmarks.command import run
from cave_training.evaluation.figures import proportion

KNOWN = {
    "aeroplane": "airplane, small airplane, airplane departure, airplane arriving",
    "bicycle": "bicycle",
    "boat": "sailboat, speedboat, motor boat, ship, ferry, passenger ship, canoe",
    "bottle": "baby bottle, bottle with popping cork, lotion bottle",
    "bus": "bus, oncoming bus, trolleybus",
    "car": "automobile, oncoming automobile, taxi, oncoming taxi, police car, racing car",
    "chair": "chair, seat",
    "motorbike": "racing motorcycle, motor scooter",
    "sofa": "couch and lamp",
    "train": "steam locomotive, high-speed train, railway car, train, light rail",
    "tvmonitor": "television, desktop computer",
}
# Food, plants, animals, clothes and tools, with none of the classes among them.
OTHERS = [*range(0x1F330, 0x1F360), *range(0x1F400, 0x1F430), *range(0x1F451, 0x1F463)]
OTHERS += range(0x1F525, 0x1F52F)


def drawn(letter: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    picture = Image.new("RGB", (170, 170), "white")
    ImageDraw.Draw(picture).text((85, 85), letter, font=font, anchor="mm", embedded_color=True)
    return picture


def main(
    font_file: Path,
    model: Annotated[str | None, Argument(help="The built-in one by default.")] = None,
) -> None:
    """Classify the emoji of a colour font."""
    font = ImageFont.truetype(font_file, 109)  # the size of its bitmaps
    loaded = cave.load(model)
    labels = [
        (label, loaded.classify(drawn(unicodedata.lookup(name), font)).label)
        for label, names in KNOWN.items()
        for name in names.split(", ")
    ]
    for title, hits in {
        "known, right label": [label == given for label, given in labels],
        "known, wrong label": [given not in (label, None) for label, given in labels],
        "other, no label": [loaded.classify(drawn(chr(n), font)).label is None for n in OTHERS],
    }.items():
        figure = proportion(hits)
        print(f"{title}: {figure.text()} ({figure.interval()}) of {figure.n}")


if __name__ == "__main__":
    run(main)
