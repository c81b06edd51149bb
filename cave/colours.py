"""Say in everyday words what colours some pixels have."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from cave.arrays import Floats, Ints

DULL = "black", "grey", "white", "brown", "beige", "olive"
VIVID = "red", "orange", "yellow", "green", "blue", "purple", "pink"
WARM = "red", "orange", "yellow"
WORDS = *DULL, *VIVID
# A word needs this share of the pixels. People name a small patch too, if it is vivid.
LEAST = dict.fromkeys(DULL, 0.2) | dict.fromkeys(VIVID, 0.12)
LEAST |= dict.fromkeys(WARM, 0.04)
BRIGHT, SALIENCE = 0.42, 4  # A warm pixel of this chroma catches the eye, and counts as this many.
MOST_WORDS, TOGETHER = 3, 0.5  # The words must be true of this share of the pixels.


def shares_of(pixels: Floats, weights: Floats) -> dict[str, float]:
    """Return each word's share of the weighted `pixels` (n, 3), whose RGB runs from 0 to 1."""
    if not weights.any():
        return {}
    words = _words_of(pixels)
    bright = np.isin(words, list(map(WORDS.index, WARM))) & (np.ptp(pixels, axis=1) > BRIGHT)
    totals = np.bincount(words, weights * np.where(bright, SALIENCE, 1), len(WORDS))
    return dict(zip(WORDS, (totals / totals.sum()).tolist(), strict=True))


def main_colours(shares: dict[str, float]) -> list[str]:
    """Return the words that describe the pixels, the commonest first. A medley gets none."""
    enough = [word for word in shares if shares[word] >= LEAST[word]]
    words = sorted(enough, key=lambda word: -shares[word])
    # The commonest stays, and of the others those that stand out most.
    words[1:] = sorted(words[1:], key=lambda word: -shares[word] / LEAST[word])[: MOST_WORDS - 1]
    return words if sum(shares[word] for word in words) >= TOGETHER else []


def in_words(colours: Sequence[str]) -> str | None:
    *first, last = colours or [""]
    return " and ".join(filter(None, [", ".join(first), last])) or None


def _words_of(pixels: Floats) -> Ints:
    levels = (255 * pixels.clip(0, 1)).round().astype(np.uint8)
    hue, saturation, value = np.asarray(Image.fromarray(levels[None]).convert("HSV"))[0].T / 255
    hue, chroma = 360 * hue, saturation * value
    red, warm = (hue < 14) | (hue >= 338), (hue >= 14) & (hue < 44)
    # Shade and gloss are bluish, so it takes more of that hue to count as a colour.
    faint = saturation < np.where((hue >= 170) & (hue < 290), 0.3, 0.16)
    plain = faint | (chroma < 0.08)
    rules = [  # The first that holds gives the word.
        ("black", chroma + value < 0.36),
        ("white", plain & (value > 0.7)),
        ("grey", plain),
        ("pink", red & (saturation < 0.5) & (value > 0.68)),
        ("brown", red & ((saturation < 0.45) | ((hue > 8) & (hue < 14) & (value < 0.65)))),
        ("red", red),
        ("beige", (hue < 60) & (saturation < 0.36) & (value > 0.6)),
        ("brown", warm & ((value < 0.66) | (saturation < 0.58))),
        ("orange", hue < 40),
        ("olive", (hue < 75) & (value < 0.58)),
        ("yellow", hue < 66),
        ("green", hue < 172),
        ("blue", hue < 255),
        ("pink", (hue >= 295) & (value > 0.68)),
    ]
    words = [WORDS.index(word) for word, _ in rules]
    return np.select([holds for _, holds in rules], words, WORDS.index("purple"))
