"""Write the features of a data set to an embeddings file, on any number of processes."""

from pathlib import Path

import numpy as np
from lightning import Fabric

from ittd.cli.arguments import expand_arguments
from ittd.cli.ranks import connect_ranks
from ittd.cli.trainer import Parser, suppress_lightning_warnings
from ittd.core.processes import catch_stop_signals
from ittd.core.storage import atomic_write
from ittd.core.types import Array, InputError, State
from ittd.data.listing import IMAGE_SUFFIXES, is_clip, list_visible_entries
from ittd.data.manifest import is_manifest
from ittd.data.reader import Reader
from ittd.encoders.text import ClassPrompts, TextTower
from ittd.engine.checkpoint import restore_model
from ittd.engine.model import Model
from ittd.lightning.datamodule import StreamData
from ittd.lightning.module import DiscoveryModule


def main(arguments: list[str]) -> None:
    suppress_lightning_warnings()
    arguments, checkpoint = expand_arguments("embed", arguments)
    parser = _build_parser()
    options = parser.instantiate(parser.parse_args(arguments))
    data, model, output_path = options.data, options.model.model, options.out
    if output_path.suffix != ".npz":
        raise InputError(f"--out must end in .npz, but it is {output_path}.")
    if data.get_existing_root().is_file() and not is_manifest(data.root):
        raise InputError(f"`embed` reads images, but {data.root} is a file and not a manifest.")
    if model.views > 1 or model.tune_blocks:
        raise InputError("An embeddings file holds one view of each image, from an encoder that is not tuned.")
    readers, arrays = _open_readers(
        data, model, options.unlabelled or _has_top_level_images(data.root), options.seed_everything
    )
    if checkpoint is None:
        model.select_encoder(trained="text" not in model.needs)
    else:
        restore_model(model, checkpoint)
    fabric = Fabric(**options.trainer.as_dict())
    connect_ranks(fabric.strategy)
    fabric.launch()
    catch_stop_signals()
    model.device = fabric.device
    for part, reader in readers.items():
        arrays |= {f"{part}_{name}": rows for name, rows in _encode_part(reader, part, "class_names" in arrays).items()}
    if fabric.is_global_zero:
        arrays |= _describe_encoder(model, arrays.get("class_names"))
        with atomic_write(output_path) as file:
            np.savez(file, **arrays)
        counts = " and ".join(f"{len(arrays[f'{part}_features']):,} {part} rows" for part in readers)
        print(f"Wrote {counts} of {model.encoder} to {output_path}")


def _build_parser() -> Parser:
    parser = Parser(prog="ittd embed", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("-c", "--config", action="config", help="Such as data/cifar100. A method's config chooses its encoder.")
    add("--out", type=Path, required=True, help="The .npz file to write.")
    add("--ckpt_path", type=str | None, default=None, help="Encode as this checkpoint does.")
    add(
        "--unlabelled", type=bool, nargs="?", const=True, default=False, help="Subdirectory names are not class labels."
    )
    add("--seed_everything", type=int, default=0, help="The seed for --data.train_per_class and the corruptions.")
    add("--trainer.accelerator", type=str, default="auto")
    add("--trainer.devices", type=int | str | list[int], default=1, help="Processes on each node.")
    add("--trainer.num_nodes", type=int, default=1)
    parser.add_lightning_class_args(StreamData, "data")
    parser.add_lightning_class_args(DiscoveryModule, "model")
    return parser


def _has_top_level_images(root: Path) -> bool:
    entries = list_visible_entries(root) if root.is_dir() else []
    return any(entry.name.lower().endswith(IMAGE_SUFFIXES) or is_clip(entry.name) for entry in entries)


def _open_readers(data: StreamData, model: Model, is_unlabelled: bool, seed: int) -> tuple[dict[str, Reader], State]:
    """Return a reader for each part under the root, and the arrays that describe the classes."""
    if is_unlabelled:
        data.open_unlabelled(model)
        return {"test": data.reader}, {}
    data.order, data.shape, data.repeats = "given", "natural", 1  # `test` applies these when it reads the file
    readers, arrays, errors = {}, {}, {}
    for part in ("train", "test"):
        try:
            known = data.open_training(model, seed) if part == "train" else data.open_stream(model, None, seed)
        except (InputError, FileNotFoundError) as error:
            errors[part] = error
            continue
        readers[part], dataset = data.reader, data.dataset
        arrays = {
            "class_names": dataset.class_names,
            "num_known": len(known),
            "is_one_folder": dataset.is_single_directory,
        }
    if not readers:
        raise errors["test"]
    for part, error_cause in errors.items():
        print(f"The file will have no {part} rows: {error_cause}")
    return readers, arrays


def _encode_part(reader: Reader, part: str, is_labelled: bool) -> dict[str, Array]:
    positions, blocks = list[int](), []
    for chunk in reader.iterate_chunks(f"Encoding {part} images"):
        reader.report_errors(chunk)
        positions += chunk.observations
        blocks += [x.features.astype(np.float16) for x in chunk.observations.values()]
    if not positions:
        raise InputError(f"None of the {part} images could be read.")
    split, rows = reader.split, reader.rows[positions]
    arrays = {"features": np.array(blocks), "paths": np.array([split.get_path(row) for row in rows])}
    for name, numbers in (("sources", split.sources), ("bursts", split.bursts)):
        if numbers:
            arrays[name] = np.array([-1 if number is None else number for number in numbers], np.int64)[rows]
    return arrays | ({"labels": split.labels[rows]} if is_labelled else {})


def _describe_encoder(model: Model, names: list[str] | None) -> State:
    assert model.spec is not None
    origin: State = {"encoder": model.encoder, "framing": model.framing, "image_size": model.image_size}
    if names and model.spec.has_text:
        tower = TextTower(model.spec.identity, model.load_encoder, None)
        origin["text_features"] = ClassPrompts(tower, model.templates, model.descriptions, {}).embed_names(names)
    return origin
