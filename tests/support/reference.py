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


def fields(title, schema):
    def kind(field):
        named = json.dumps(field).partition("#/$defs/")[2].partition('"')[0]
        if named == "Box":
            return "x0, y0, x1, y1"
        return (
            f"[{named}](#{named.lower()})"
            if named
            else ", ".join(map(code, field.get("enum", []))) or code(field.get("default"))
        )

    rows = [[code(k), kind(f), f.get("description", "")] for k, f in schema["properties"].items()]
    return table(title, ["Name", "Type, values or default", "Meaning"], rows)


def http():
    yield fields("Options of /classify and /explain", adapter(ExplainOptions).json_schema())
    yield fields("Options of a mesh", adapter(MeshOptions).json_schema())
    answer = adapter(Explanation).json_schema(mode="serialization")
    yield fields("An answer", answer)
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
