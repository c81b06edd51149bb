"""Colour words, against the names that CSS gives to colours."""

import numpy as np
import pytest
from PIL import ImageColor

from cave.close_ups.looks import background
from cave.colours import in_words, main_colours, shares_of

NAMED = {
    "black": "black #1a1c24",
    "grey": "grey dimgrey darkgrey slategrey",
    "white": "white ivory whitesmoke",
    "brown": "saddlebrown sienna",
    "beige": "tan wheat",
    "olive": "olive",
    "red": "red darkred firebrick crimson",
    "orange": "orange darkorange",
    "yellow": "yellow gold",
    "green": "green lime forestgreen seagreen",
    "blue": "blue navy royalblue skyblue",
    "purple": "purple darkviolet rebeccapurple",
    "pink": "pink hotpink",
}


def look(**shares):
    pixels = np.array([ImageColor.getrgb(name) for name in shares]) / 255
    return in_words(main_colours(shares_of(pixels, np.array([*shares.values()], float))))


@pytest.mark.parametrize("word", NAMED)
def test_a_colour_gets_its_everyday_name(word):
    assert {look(**{name: 1}) for name in NAMED[word].split()} == {word}


def test_a_small_vivid_patch_is_named_and_a_medley_is_not():
    assert look(black=98, red=2) == "black and red"
    assert look(black=85, grey=15) == "black"
    assert look(black=1, white=1, grey=1, blue=1, green=1, pink=1, purple=1) is None
    assert look(red=0) is None


@pytest.mark.parametrize("order", "CF")
def test_an_outlines_rim_of_background_is_flooded_whatever_the_arrays_order(order):
    pixels, outside = np.zeros((8, 10, 3)), np.ones((8, 10), bool, order)
    pixels[3:5, 3:7], outside[1:7, 1:9] = 1, False
    assert np.array_equal(background(pixels, outside), pixels[..., 0] == 0)
