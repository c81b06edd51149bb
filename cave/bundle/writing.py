"""Put a bundle's files together, and write them."""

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
from cave.bundle.manifest import Manifest
from cave.bundle.names import NAMES, read_names_file
from cave.bundle.reading import Bundle
from cave.bundle.replacing import check_target as check_target
from cave.bundle.replacing import sealed_card, with_notes
from cave.engine import Engine
from cave.errors import BundleError, OutputError
from cave.geometry.volume import NeuralVolume
from cave.head.boxes import PREFIX
from cave.head.matching import Head
from cave.outputs.seal import digest, sealed_json
from cave.outputs.staging import put_folder


def head_files(head: Head, volumes: Mapping[str, NeuralVolume]) -> dict[str, bytes]:
    concepts: Weights = {
        "vectors": head.vectors.astype(np.float32),
        "owners": head.owners.astype(np.int32),
    }
    if head.boxes:
        concepts |= {PREFIX + name: values for name, values in head.boxes.weights.items()}
    files = {names.CONCEPTS: tensor_file(concepts)}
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
    """The manifest lists neither the card nor the names, so that the model's owner can edit them.

    A `card` of bytes is another bundle's, and is copied as it is.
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


def rewrite(bundle: Bundle, folder: Path, added: Mapping[str, bytes], force: bool = False) -> None:
    """Copy a bundle to `folder`, with some files added or replaced."""
    files = {name: bundle.read(name) for name in bundle.manifest.files} | dict(added)
    path = bundle.folder / names.CARD
    card = path.read_bytes() if path.exists() else b""
    write_bundle(folder, bundle.manifest, files, card, force, read_names_file(bundle.folder))


def pack(bundle: Bundle, folder: Path, force: bool = False) -> None:
    """Copy a bundle with its backbone inside, so that it needs no network."""
    check_target(folder, force, read_names_file(folder) == read_names_file(bundle.folder))
    hub, packed = bundle.manifest.backbone, names.BACKBONE in bundle.manifest.files
    added = {names.BACKBONE: hub.fetch().read_bytes()} if hub and not packed else {}
    rewrite(bundle, folder, added=added, force=force)


def tensor_file(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    # safetensors writes an array's memory as it lies, whatever its strides say.
    return save({name: np.ascontiguousarray(value) for name, value in arrays.items()})
