"""Write docs/reference from the code: `make docs`. A test checks that it is current."""

import ast
import inspect
import json
import textwrap
from itertools import pairwise
from typing import Literal, get_args, get_origin

import typer.main
from pydantic import BaseModel

from cave import Explanation
from cave.schema import adapter
from cave_service import cli
from cave_service.settings import Settings
from cave_service.web.options import ExplainOptions, MeshOptions
from cave_training import cli as training_cli
from cave_training.learners.registry import load_recipe
from tests.support.photos import ROOT

FOLDER = ROOT / "docs/reference"
RECIPES = {
    "Learners with volumes": ("dino", "quick", "paper"),
    "Other learners": ("evidence", "inspection"),
}
WORDS = """
[The README](../../README.md#ask-it) explains the main words. These are the others:

- A **box** is four numbers, x0, y0, x1 and y1, in pixels of the upright photo.
- A **cosine** says how alike a place in the photo and a concept are, from −1 to 1. \
A `lead` is a difference of two. In a model trained with `--poses none` or `--normal`, no rival \
competes for a place, so it is the cosine plus 1.
- **Relevance** is a pixel's share of a contribution. A heatmap shows it.
- A **backward pass** traces relevance from the score back through the network to the pixels.
- A **margin** [compares two classes](../research/method.md#contrast) place by place. It is a \
difference of logits in a model trained with `--poses none` or `--normal`, and of cosines in others.
"""


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = (
        " | ".join(" ".join(str(c).split()).replace("|", "\\|") for c in line) for line in lines
    )
    return f"\n## {title}\n\n" + "".join(f"| {line} |\n" for line in cells)


def code(value):
    return (
        ""
        if value in (None, "", [], (), {})
        else f"`{value if isinstance(value, str) else json.dumps(value, default=str)}`"
    )


def notes(kind):
    """The string that follows each field of a class, or of its bases."""
    found = {}
    for each in reversed(kind.__mro__):
        if each.__module__.startswith("cave"):
            body = ast.parse(textwrap.dedent(inspect.getsource(each))).body[0].body
            found |= {
                a.target.id: b.value.value
                for a, b in pairwise(body)
                if isinstance(a, ast.AnnAssign) and isinstance(b, ast.Expr)
            }
    return found


def keys(model, prefix=""):
    for name, value in model:
        yield (
            prefix + name,
            "" if isinstance(value, BaseModel) else code(value),
            notes(type(model)).get(name, ""),
        )
        if isinstance(value, BaseModel):
            yield from keys(value, f"{name}.")


def recipes():
    for title, names in RECIPES.items():
        columns = [{key: rest for key, *rest in keys(load_recipe(name))} for name in names]
        rows = [
            [
                code(key),
                *(own.get(key, ["–"])[0] for own in columns),
                next((own[key][1] for own in columns if own.get(key, ["", ""])[1]), ""),
            ]
            for key in {key: None for own in columns for key in own}
        ]
        yield table(
            title, ["Key", *map(code, names), "Meaning"], [row for row in rows if any(row[1:])]
        )


def settings():
    rows = [
        [code(f"CAVE_{k.upper()}"), code(f.default), notes(Settings)[k]]
        for k, f in Settings.model_fields.items()
    ]
    yield table("The service", ["Variable", "Default", "Meaning"], rows)


def usage(parameter):
    if (name := parameter.opts[0])[0] != "-":
        return name.upper()
    kind = parameter.type_descriptor.annotation
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    return f"{name} {parameter.metavar or ','.join(choices)}".strip()


def commands():
    for program, app in ("cave", cli.app), ("cave-train", training_cli.app):
        for name, command in typer.main.get_command(app).commands.items():
            rows = [
                [
                    code(usage(p)),
                    code(p.default or None),
                    getattr(p, "help", "") or "",
                ]
                for p in command.params
            ]
            title = f"{program} {name}\n\n{command.help.splitlines()[0]}"
            yield table(title, ["Option", "Default", "Meaning"], rows)


def type_of(field):
    if "anyOf" in field:
        return " or ".join(map(type_of, field["anyOf"]))
    if named := field.get("$ref", "").rpartition("/")[2]:
        return "box" if named == "Box" else f"[{named}](#{named.lower()})"
    if "enum" in field:
        return ", ".join(map(code, field["enum"]))
    if "items" in field:
        return f"list of {type_of(field['items'])}"
    if "additionalProperties" in field:
        return f"{type_of(field['additionalProperties'])} for each class"
    return field["type"]


def options(title, kind):
    rows = [
        [code(k), type_of(f).removesuffix(" or null"), code(f.get("default")), f["description"]]
        for k, f in adapter(kind).json_schema()["properties"].items()
    ]
    return table(title, ["Name", "Type", "Default", "Meaning"], rows)


def fields(title, schema):
    def kind(name, field):
        # A field that is not required is left out, where another would be null.
        return type_of(field).replace("null", "null" if name in schema["required"] else "absent")

    rows = [
        [code(k), kind(k, f), f.get("description", "")] for k, f in schema["properties"].items()
    ]
    return table(title, ["Name", "Type", "Meaning"], rows)


def http():
    yield WORDS
    yield options("Options of /classify and /explain", ExplainOptions)
    yield options("Options of a mesh", MeshOptions)
    answer = adapter(Explanation).json_schema(mode="serialization")
    yield fields("An answer", answer)
    yield (
        "\nThat is the answer of `/explain`. From `/classify` it has no `region`, `conservation` "
        "or `overlay`, and `concepts` is a list of [Concept](#concept).\n"
    )
    yield from (fields(name, own) for name, own in answer["$defs"].items() if "properties" in own)


def pages():
    titles = {http: "Options and answers", commands: "Commands"}
    titles |= {settings: "Settings", recipes: "Recipe keys"}
    note = "`make docs` writes this page from the code."
    return {
        FOLDER / f"{make.__name__}.md": f"# {title}\n\n{note}\n{''.join(make())}"
        for make, title in titles.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, "utf-8")
