"""The seven vehicles. z is up, the front points to -y, and the diagonal is about 1."""

import numpy as np

from cave.arrays import Floats
from cave_training.geometry.shapes.primitives import (
    Solid,
    both_sides,
    box,
    circle,
    disc_wheel,
    end_panel,
    loft,
    rectangle,
    section,
    side_panel,
    spoked_wheel,
    tube,
)


def aeroplane() -> Solid:
    def hoops(*stations: tuple[float, float, float]) -> list[Floats]:
        return [circle((0, y, z), (0, 1, 0), radius, 10) for y, z, radius in stations]

    def chord(x: float, front: float, back: float, z: float, thickness: float) -> Floats:
        crest = front + 0.3 * (back - front)
        return np.array(
            [(x, front, z), (x, crest, z + thickness), (x, back, z), (x, crest, z - thickness)]
        )

    solid = []
    front = hoops((-0.354, -0.05, 0.008), (-0.325, -0.046, 0.025), (-0.265, -0.036, 0.04))
    for polygon in loft("nose", front, ("nose", "")):
        _, y, z = polygon.corners.mean(axis=0)
        solid.append(polygon._replace(part="cockpit") if y > -0.32 and z > -0.03 else polygon)
    solid += loft("fuselage", hoops((-0.265, -0.036, 0.04), (0.16, -0.036, 0.04)), ("", ""))
    solid += loft(
        "tail",
        hoops((0.16, -0.036, 0.04), (0.26, -0.027, 0.028), (0.345, -0.015, 0.009)),
        ("", "tail"),
    )
    fin = [chord(-0.005, 0.2, 0.325, 0, 0.007), chord(0.102, 0.305, 0.354, 0, 0.003)]
    solid += loft("tail", [ring[:, ::-1] for ring in fin])
    side = loft(
        "wing", [chord(0.03, -0.1, 0.06, -0.052, 0.011), chord(0.338, 0.075, 0.115, -0.025, 0.003)]
    )
    side += loft(
        "tail", [chord(0.012, 0.25, 0.325, -0.015, 0.005), chord(0.125, 0.318, 0.35, -0.008, 0.002)]
    )
    side += tube("engine", 0.022, (0.12, -0.105, -0.08), (0.12, -0.02, -0.08), sides=8)
    side += box("engine", (0.116, 0.124), (-0.07, 0), (-0.062, -0.046))
    side += disc_wheel((0.045, 0.063), 0.03, -0.088, 0.017)
    side += tube("wheel", 0.005, (0.054, 0.03, -0.08), (0.054, 0.03, -0.055), sides=3)
    solid += disc_wheel((-0.008, 0.008), -0.26, -0.09, 0.015)
    return solid + both_sides(side)


def bicycle() -> Solid:
    front, rear, crank = (0, -0.25, -0.097), (0, 0.25, -0.097), (0, 0.05, -0.12)
    head, neck, post = (0, -0.17, 0.14), (0, -0.185, 0.095), (0, 0.115, 0.12)
    solid = spoked_wheel(-0.25, -0.097, 0.155, 0.012, 8) + spoked_wheel(
        0.25, -0.097, 0.155, 0.012, 8
    )
    solid += tube("frame", 0.011, neck, crank, post, head)
    solid += tube("frame", 0.008, post, (0, 0.135, 0.19))
    solid += tube("fork", 0.011, neck, (0, -0.148, 0.21))
    solid += tube("chain wheel", 0.04, (-0.02, *crank[1:]), (-0.012, *crank[1:]), sides=10)
    for sign in (1, -1):
        y, z = crank[1] + sign * 0.05, crank[2] - sign * 0.05
        solid += tube(
            "chain wheel",
            0.008,
            (sign * 0.025, *crank[1:]),
            (sign * 0.025, y, z),
            (sign * 0.085, y, z),
        )
    saddle = [(0.06, 0.01), (0.12, 0.02), (0.16, 0.045), (0.195, 0.04)]
    solid += loft("saddle", [section(y, half, (0.185, 0.21)) for y, half in saddle])
    side = tube("frame", 0.007, post, (0.02, *rear[1:]), crank)
    side += tube("fork", 0.007, (0.015, *neck[1:]), (0.02, *front[1:]))
    side += tube("handlebar", 0.009, (0, -0.148, 0.21), (0.06, -0.17, 0.24), (0.15, -0.135, 0.244))
    return solid + both_sides(side)


def boat() -> Solid:
    def rib(y: float, half: float, keel: float, deck: float) -> Floats:
        chine = keel + 0.3 * (deck - keel)
        side = [(0.7 * half, chine), (half, deck)]
        outline = [(0, keel), *side, *((-x, z) for x, z in reversed(side))]
        return np.array([(x, y, z) for x, z in outline])

    ribs = [
        rib(-0.461, 0.008, 0.01, 0.035),
        rib(-0.35, 0.075, -0.09, 0.022),
        rib(-0.2, 0.13, -0.123, 0.008),
    ]
    ribs += [rib(0, 0.151, -0.123, 0), rib(0.33, 0.148, -0.118, 0), rib(0.461, 0.135, -0.105, 0)]
    solid = []
    for polygon in loft("hull", ribs):
        y, z = polygon.corners[:, 1].mean(), polygon.corners[:, 2].min()
        name = "bow" if y < -0.35 else "stern" if y > 0.35 else "hull"
        solid.append(polygon._replace(part="deck" if z >= 0 else name))
    cabin = [rectangle((-0.1, 0.1), (-0.15, 0.2), 0), rectangle((-0.1, 0.1), (-0.05, 0.2), 0.085)]
    solid += loft("cabin", cabin, ("", "")) + box(
        "cabin", (-0.11, 0.11), (-0.07, 0.26), (0.085, 0.097)
    )
    solid += tube("cabin", 0.007, (0, 0.08, 0.097), (0, 0.09, 0.123))
    solid += tube("mast", 0.012, (0, -0.08, 0.07), (0, -0.08, 0.85))
    for y in (-0.42, 0.36):  # The sails bulge, so that they show from ahead too.
        foot = np.array([(0, -0.08, 0.2), (0.05, y / 2, 0.2), (0, y, 0.2), (-0.05, y / 2, 0.2)])
        solid += loft("sail", [foot, foot * (0.1, 0.1, 0) + (0, -0.072, 0.82)])
    side = tube("bow", 0.004, (0, -0.455, 0.07), (0.072, -0.35, 0.06), (0.125, -0.2, 0.01), sides=3)
    side += tube("bow", 0.004, (0.072, -0.35, 0.06), (0.072, -0.35, 0.022), sides=3)
    return solid + both_sides(side)


def bus() -> Solid:
    solid = loft("bodywork", [section(y, 0.104, (-0.12, 0.12)) for y in (-0.462, 0.462)])
    roof = [
        rectangle((-0.104, 0.104), (-0.462, 0.462), 0.12),
        rectangle((-0.08, 0.08), (-0.44, 0.44), 0.15),
    ]
    solid += loft("roof", roof, ("", "roof"))
    solid += end_panel("window", (-0.092, 0.092), -0.464, (-0.025, 0.078))
    solid += end_panel("destination sign", (-0.085, 0.085), -0.464, (0.084, 0.116))
    solid += end_panel("window", (-0.085, 0.085), 0.464, (0.02, 0.1))
    for y in (-0.464, 0.464):
        solid += end_panel("bumper", (-0.104, 0.104), y, (-0.12, -0.095))
        solid += end_panel("licence plate", (-0.03, 0.03), 1.002 * y, (-0.108, -0.085))
    side = end_panel("headlight", (0.05, 0.092), -0.464, (-0.09, -0.06))
    side += box("mirror", (0.104, 0.117), (-0.468, -0.452), (0.03, 0.075))
    side += side_panel("door", 0.1055, (-0.44, -0.36), (-0.11, 0.1))
    for y in np.linspace(-0.335, 0.33, 6):
        side += side_panel("window", 0.1055, (y, y + 0.113), (0.005, 0.1))
    for y in (-0.27, 0.25):
        side += disc_wheel((0.075, 0.108), y, -0.1, 0.052)
    return solid + both_sides(side)


def car() -> Solid:
    def body(y: float, half: float, top: float) -> Floats:
        return section(y, half, (-0.088, top), 0.018)

    solid = []
    stations = [(-0.455, 0.135, -0.005), (-0.39, 0.153, 0.018), (-0.2, 0.155, 0.038)]
    stations += [(0.3, 0.155, 0.04), (0.455, 0.143, 0.028)]
    for polygon in loft("bodywork", [body(*each) for each in stations], ("bumper", "bumper")):
        y, top = polygon.corners[:, 1].mean(), polygon.corners[:, 2].min() > -0.05
        name = "bonnet" if y < -0.2 else "boot" if y > 0.3 else "bodywork"
        solid.append(polygon._replace(part=name) if top else polygon)
    cabin = [
        rectangle((-0.137, 0.137), (-0.2, 0.3), 0.038),
        rectangle((-0.11, 0.11), (-0.08, 0.19), 0.123),
    ]
    solid += loft("window", cabin, ("", "roof"))
    solid += end_panel("grille", (-0.065, 0.065), -0.457, (-0.048, -0.015))
    solid += end_panel("licence plate", (-0.04, 0.04), -0.457, (-0.076, -0.054))
    solid += end_panel("boot", (-0.078, 0.078), 0.457, (-0.03, 0.026))
    solid += end_panel("licence plate", (-0.04, 0.04), 0.459, (-0.035, -0.01))
    side = end_panel("headlight", (0.07, 0.122), -0.457, (-0.048, -0.022))
    side += end_panel("tail light", (0.08, 0.13), 0.457, (-0.02, 0.006))
    side += box("mirror", (0.136, 0.168), (-0.15, -0.128), (0.038, 0.062))
    for span in ((-0.19, 0.015), (0.022, 0.18)):
        side += side_panel("door", 0.1565, span, (-0.072, 0.02))
    for y in (-0.285, 0.255):
        side += disc_wheel((0.115, 0.161), y, -0.06, 0.065)
    return solid + both_sides(side)


def motorbike() -> Solid:
    def shell(part: str, *stations: tuple[float, float, float, float]) -> Solid:
        return loft(
            part, [section(y, half, (low, high), half / 3) for y, half, low, high in stations]
        )

    solid = spoked_wheel(-0.285, -0.102, 0.125, 0.028, 5) + spoked_wheel(
        0.275, -0.102, 0.125, 0.032, 5
    )
    solid += shell(
        "engine", (-0.13, 0.05, -0.08, 0.03), (-0.08, 0.07, -0.15, 0.03), (0.11, 0.065, -0.15, 0.03)
    )
    solid += shell(
        "fuel tank",
        (-0.17, 0.035, 0.05, 0.12),
        (-0.09, 0.072, 0.03, 0.145),
        (0.04, 0.05, 0.03, 0.09),
    )
    solid += shell(
        "saddle", (0.04, 0.05, 0.03, 0.085), (0.16, 0.068, 0.03, 0.085), (0.3, 0.055, 0.06, 0.12)
    )
    solid += shell("tail", (0.3, 0.055, 0.06, 0.12), (0.41, 0.025, 0.085, 0.125))
    solid += shell(
        "mudguard",
        (-0.37, 0.03, 0, 0.015),
        (-0.29, 0.035, 0.028, 0.045),
        (-0.21, 0.03, 0.005, 0.02),
    )
    solid += tube("headlight", 0.04, (0, -0.255, 0.12), (0, -0.195, 0.12), sides=10)
    side = tube("fork", 0.011, (0.04, -0.285, -0.102), (0.04, -0.165, 0.18))
    side += tube("handlebar", 0.01, (0, -0.165, 0.18), (0.08, -0.16, 0.215), (0.173, -0.115, 0.218))
    side += tube("frame", 0.013, (0.045, 0.1, -0.09), (0.045, 0.275, -0.102), (0.045, 0.21, 0.05))
    side += tube("exhaust", 0.02, (0.085, 0.06, -0.14), (0.085, 0.35, -0.075), sides=6)
    return solid + both_sides(side)


def train() -> Solid:
    def body(y: float, half: float, top: float) -> Floats:
        return section(y, half, (-0.055, top), 0.02)

    solid = []
    shell = loft(
        "bodywork", [body(-0.487, 0.05, 0.01), body(-0.43, 0.066, 0.068), body(-0.02, 0.066, 0.068)]
    )
    shell += loft("bodywork", [body(0.005, 0.066, 0.068), body(0.487, 0.066, 0.068)])
    for polygon in shell:
        y, low = polygon.corners[:, 1].mean(), polygon.corners[:, 2].min()
        name = (
            ("window" if low > 0 else "nose") if y < -0.43 else "roof" if low > 0 else polygon.part
        )
        solid.append(polygon._replace(part=name))
    solid += box("bodywork", (-0.035, 0.035), (-0.02, 0.005), (-0.045, 0.04))
    solid += tube("roof", 0.004, (0, -0.25, 0.068), (0, -0.21, 0.08), (0, -0.26, 0.088), sides=3)
    solid += tube("roof", 0.004, (-0.04, -0.26, 0.088), (0.04, -0.26, 0.088), sides=3)
    side = end_panel("headlight", (0.018, 0.044), -0.489, (-0.03, -0.01))
    side += tube("buffers", 0.011, (0.034, -0.497, -0.044), (0.034, -0.485, -0.044), sides=8)
    side += side_panel("undercarriage", 0.0665, (-0.43, -0.02), (-0.056, -0.035))
    side += side_panel("undercarriage", 0.0665, (0.005, 0.487), (-0.056, -0.035))
    for y in (*np.linspace(-0.41, -0.09, 5), *np.linspace(0.03, 0.42, 6)):
        side += side_panel("window", 0.067, (y, y + 0.05), (0, 0.036))
    for y in (-0.4, -0.335, -0.14, -0.075, 0.06, 0.125, 0.365, 0.43):
        side += tube("undercarriage", 0.026, (0.05, y, -0.065), (0.068, y, -0.065), sides=8)
    return solid + both_sides(side)
