"""Put a bundle's files together, and write them without losing anything that is there."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from cave import known_answer
from cave.arrays import Weights
from cave.bundle import manifest as names
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import CARD, MANIFEST, Manifest
from cave.bundle.names import NAMES, read_names_file
from cave.bundle.reading import Bundle
from cave.engine import Engine
from cave.errors import BundleError, OutputError
from cave.geometry.volume import NeuralVolume
from cave.head.base import Head
from cave.outputs.guard import read_index
from cave.outputs.seal import BLANK, digest, is_intact, sealed, sealed_json
from cave.outputs.staging import check_writable, put_folder

_LITTER = ".DS_Store", "Thumbs.db"
_CARD_END = f"\n<!-- Notes below this line are kept when the bundle is replaced. {BLANK} -->"
_EARLIER = b"\n## The card of the bundle that this one replaced\n\n"


def head_files(head: Head, volumes: Mapping[str, NeuralVolume]) -> dict[str, bytes]:
    files = {names.CONCEPTS: tensor_file(head.tensors())}
    if head.conformal:
        files[names.SCORES] = tensor_file(vars(head.conformal))
    if own := volumes.values():
        dense: Weights = {
            "owners": np.array(list(map(head.classes.index, volumes)), np.int32),
            "positions": np.array([volume.shape.positions for volume in own], np.float32),
            "normals": np.array([volume.shape.normals for volume in own], np.float32),
            "features": np.array([volume.features for volume in own], np.float16),
            "visibility": np.array([volume.visibility for volume in own], np.float32),
        }
        files[names.VOLUMES] = tensor_file(dense)
    return files


def known_files(engine: Engine) -> dict[str, bytes]:
    return {names.KNOWN: tensor_file(known_answer.record(engine))}


def atlas_files(
    label: int, atlas: ClassAtlas, renders: Mapping[int | None, bytes]
) -> dict[str, bytes]:
    mesh, facts = atlas.encode()
    return {
        names.atlas_file(label, "mesh.safetensors"): mesh,
        names.atlas_file(label, "concepts.json"): facts,
        **{names.render_file(label, concept): png for concept, png in renders.items()},
    }


def write_bundle(
    folder: Path,
    manifest: Manifest,
    files: Mapping[str, bytes],
    card: str | bytes,
    force: bool = False,
    names_file: bytes | None = None,
) -> None:
    """Write a bundle to `folder`. A `card` of bytes is another bundle's, and is copied as it is.

    The manifest lists neither the card nor the names, so that the model's owner can edit them.
    """
    check_target(folder, force, keeps_names=names_file == read_names_file(folder))
    sums = {name: digest(content) for name, content in sorted(files.items())}
    contents = {
        **files,
        names.CARD: with_notes(sealed_card(card) if isinstance(card, str) else card, folder),
        names.MANIFEST: sealed_json(manifest.model_dump(mode="json") | {"files": sums}),
    }
    try:
        put_folder(folder, contents | ({NAMES: names_file} if names_file else {}))
    except OutputError as error:
        raise BundleError(str(error)) from None


def rewrite(
    bundle: Bundle,
    folder: Path,
    added: Mapping[str, bytes],
    force: bool = False,
    names_file: bytes | None = None,
) -> None:
    """Copy a bundle to `folder`, with some files added or replaced."""
    files = {name: bundle.read(name) for name in bundle.manifest.files} | dict(added)
    path = bundle.folder / names.CARD
    card = path.read_bytes() if path.exists() else b""
    write_bundle(
        folder, bundle.manifest, files, card, force, names_file or read_names_file(bundle.folder)
    )


def pack(bundle: Bundle, folder: Path, force: bool = False) -> None:
    """Copy a bundle with its backbone inside, so that it needs no network."""
    check_target(folder, force, read_names_file(folder) == read_names_file(bundle.folder))
    hub, packed = bundle.manifest.backbone, names.BACKBONE in bundle.manifest.files
    added = {names.BACKBONE: hub.fetch().read_bytes()} if hub and not packed else {}
    rewrite(bundle, folder, added=added, force=force)


def tensor_file(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    # safetensors writes an array's memory as it lies, whatever its strides say.
    return save({name: np.ascontiguousarray(value) for name, value in arrays.items()})


def check_target(folder: Path, force: bool, keeps_names: bool = False) -> None:
    """Refuse to lose anything: only a bundle is ever replaced, and only with `force`."""
    try:
        check_writable(folder)
        manifest = read_index(folder / MANIFEST)
    except OutputError as error:
        raise BundleError(str(error)) from None
    if manifest is None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BundleError(f"{folder} exists and is not a bundle: name a new or empty folder")
        return
    if not force:
        raise BundleError(f"{folder} already holds a bundle: add --force to replace it")
    safe = {MANIFEST, CARD, *([NAMES] if keeps_names or not _has_own_names(folder) else [])}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if name in safe or path.name in _LITTER or (path.is_dir() and not path.is_symlink()):
            continue
        if name not in manifest["files"]:
            raise BundleError(f"replacing {folder} would delete your {name}: move that first")
        if digest(path.read_bytes()) != manifest["files"][name]:
            raise BundleError(f"{path} has changed since it was written: move or delete it first")


def sealed_card(text: str) -> bytes:
    return sealed(f"{text}{_CARD_END}".encode()) + b"\n"


def own_notes(folder: Path) -> bytes | None:
    """Return what the owner added to the card, or None if it cannot be told from our text."""
    old = (folder / CARD).read_bytes() if (folder / CARD).exists() else b""
    if (end := re.search(rb"cave-seal-\w+ -->", old)) and is_intact(old[: end.end()]):
        return old[end.end() :].removeprefix(b"\n")
    return None if old else b""


def with_notes(card: bytes, folder: Path) -> bytes:
    """Return `card`, followed by what the owner has added to the card in `folder`."""
    notes, heading = own_notes(folder), b""
    if notes is None:
        notes, heading = (folder / CARD).read_bytes(), _EARLIER
    return card if notes.strip() in card else card + heading + notes


def _has_own_names(folder: Path) -> bool:
    return bool(content := read_names_file(folder) or b"") and not is_intact(content)
