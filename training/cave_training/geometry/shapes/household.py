"""The five indoor classes. z is up, the front points to -y, and the diagonal is about 1."""

from cave_training.geometry.shapes.primitives import (
    Solid,
    both_sides,
    box,
    circle,
    end_panel,
    loft,
    rectangle,
)


def bottle() -> Solid:
    profile = {
        "base": [(-0.465, 0.115), (-0.44, 0.13), (-0.32, 0.13)],
        "label": [(-0.32, 0.13), (-0.02, 0.13)],
        "shoulder": [(-0.02, 0.13), (0.08, 0.13), (0.14, 0.112), (0.19, 0.075), (0.24, 0.05)],
        "neck": [(0.24, 0.05), (0.4, 0.043)],
        "cap": [(0.4, 0.052), (0.465, 0.052)],
    }
    ends = {"base": ("base", ""), "cap": ("cap", "cap")}
    solid = []
    for part, stations in profile.items():
        rings = [circle((0, 0, z), (0, 0, 1), radius, 20) for z, radius in stations]
        solid += loft(part, rings, ends.get(part, ("", "")))
    return solid


def chair() -> Solid:
    solid = box("seat", (-0.22, 0.22), (-0.216, 0.17), (-0.05, 0))
    for z in ((0.1, 0.19), (0.25, 0.393)):
        solid += box("backrest", (-0.175, 0.175), (0.178, 0.208), z)
    side = box("leg", (0.17, 0.215), (-0.21, -0.165), (-0.393, -0.05))
    side += box("leg", (0.175, 0.22), (0.17, 0.216), (-0.393, 0))
    side += box("backrest", (0.175, 0.22), (0.17, 0.216), (0, 0.393))
    side += box("leg", (0.182, 0.207), (-0.165, 0.17), (-0.26, -0.23))
    side += box("armrest", (0.18, 0.22), (-0.17, 0.17), (0.14, 0.165))
    side += box("armrest", (0.188, 0.212), (-0.16, -0.135), (0, 0.14))
    return solid + both_sides(side)


def diningtable() -> Solid:
    solid = loft(
        "edge",
        [rectangle((-0.369, 0.369), (-0.276, 0.276), z) for z in (0.16, 0.194)],
        ("edge", "tabletop"),
    )
    apron = [rectangle((-0.32, 0.32), (-0.227, 0.227), z) for z in (0.11, 0.16)]
    solid += loft("edge", apron, ("", ""))
    for y in (-0.212, 0.212):
        ends = ((0.018, -0.194), (0.028, 0.16))
        leg = [rectangle((0.305 - r, 0.305 + r), (y - r, y + r), z) for r, z in ends]
        solid += both_sides(loft("leg", leg))
        plate = [
            circle((0.17, 0.75 * y, z), (0, 0, 1), r, 10) for r, z in ((0.05, 0.194), (0.075, 0.21))
        ]
        solid += both_sides(loft("tableware", plate, ("", "tableware")))
    return solid


def sofa() -> Solid:
    solid = box("base", (-0.35, 0.35), (-0.165, 0.177), (-0.15, -0.07))
    back = [rectangle((-0.35, 0.35), (y, 0.177), z) for y, z in ((0.1, -0.07), (0.13, 0.15))]
    solid += loft("backrest", back, ("", "backrest"))
    for left in (-0.348, -0.113, 0.122):
        x = left, left + 0.226
        solid += box("seat", x, (-0.177, 0.1), (-0.07, -0.005))
        cushion = [rectangle(x, (y, y + 0.07), z) for y, z in ((0.04, -0.005), (0.075, 0.177))]
        solid += loft("backrest", cushion, ("", "backrest"))
    side = box("armrest", (0.35, 0.433), (-0.177, 0.177), (-0.15, 0.07))
    lean = [rectangle((0.2, 0.34), (y, y + 0.04), z) for y, z in ((-0.05, -0.005), (0.015, 0.12))]
    side += loft("cushion", lean, ("", "cushion"))
    for y in (-0.165, 0.12):
        side += box("base", (0.37, 0.415), (y, y + 0.045), (-0.177, -0.15))
    return solid + both_sides(side)


def tvmonitor() -> Solid:
    solid = end_panel("screen", (-0.35, 0.35), -0.04, (-0.15, 0.272))
    for z in ((-0.195, -0.15), (0.272, 0.304)):
        solid += box("bezel", (-0.35, 0.35), (-0.05, -0.01), z)
    solid += both_sides(box("bezel", (0.35, 0.382), (-0.05, -0.01), (-0.195, 0.304)))
    housing = [
        rectangle((-0.382, 0.382), (-0.195, 0.304), -0.01),
        rectangle((-0.25, 0.25), (-0.12, 0.2), 0.06),
    ]
    solid += loft("casing", [ring[:, [0, 2, 1]] for ring in housing], ("", "casing"))
    solid += box("stand", (-0.045, 0.045), (-0.005, 0.04), (-0.282, -0.15))
    return solid + box("stand", (-0.17, 0.17), (-0.109, 0.109), (-0.304, -0.282))
