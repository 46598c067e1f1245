"""Export of the encoder and the table's classifier to one ONNX graph from pixels to names."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ittd.core import storage
from ittd.core.names import IGNORE
from ittd.core.types import Array, InputError
from ittd.encoders import Encoder
from ittd.engine.checkpoint import load_model
from ittd.project.exports.distillation import KernelHead
from ittd.project.states import STATE_KIND
from ittd.project.table import Table

OPSET_VERSION = 18
MAX_REFERENCE_COUNT = 4096
VALIDATION_STRIDE = 5  # Every fifth reference is held out to estimate the agreement on new images.


class References(NamedTuple):
    """The samples that the exported classifier reproduces. `classes` indexes `names`."""

    features: Array
    classes: Array
    scores: Array
    names: list[str]

    def fit_head(self, rows: Array | slice) -> KernelHead:
        return KernelHead().fit(self.features[rows], self.classes[rows], self.scores[rows], len(self.names))


class PixelClassifier(nn.Module):
    """Maps uint8 pixels, shaped (images, height, width, 3), to a score for each name."""

    def __init__(self, encoder: Encoder, head: KernelHead) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.encoder(pixels.permute(0, 3, 1, 2)))


def write_onnx(table: Table, path: Path) -> str:
    """Write a graph with the input `pixels` and the outputs `name`, `score` and `scores`."""
    if not table.summary.item_end or (state_number := table.states.current_number) is None:
        raise InputError("The project has no images yet.")
    model = load_model(storage.load_payload(table.states.get_path(state_number), STATE_KIND)["model"])
    if model.spec is None:
        raise InputError("An ONNX classifier needs a named encoder, and the project's features name none.")
    references = _select_references(table)
    model.precision = "float32"
    encoder = model.load_encoder().move_to_device(torch.device("cpu"), "float32")
    graph = export_graph(PixelClassifier(encoder, references.fit_head(slice(None))).eval(), references.names)
    with storage.atomic_write(path) as file:
        file.write(graph.SerializeToString())
    size = encoder.geometry.crop
    message = f"Wrote {path}. It takes `pixels` (images × {size} × {size} × RGB, uint8) and gives `name` and `score`."
    is_held_out = np.arange(len(references.classes)) % VALIDATION_STRIDE == VALIDATION_STRIDE - 1
    if is_held_out.any():
        scores = references.fit_head(~is_held_out)(torch.from_numpy(references.features[is_held_out]))
        agreement = (scores.argmax(1).numpy() == references.classes[is_held_out]).mean()
        message += (
            f" On {is_held_out.sum():,} held-out images, such a classifier agrees with the table for {agreement:.1%}."
        )
    return message


def _select_references(table: Table) -> References:
    """Draw equally from each name, as far as its size allows: labelled rows, then other rows, then training samples."""
    columns, state, rng = table.columns, table.log.state, np.random.default_rng(0)
    items = table.record.select_encoded(np.unique(table.layout["item"]))
    items = rng.permutation(items[~np.isin(columns.name[items], [0, columns.codes.get(IGNORE, 0)])])
    items = items[np.argsort(~columns.is_person[items], kind="stable")]
    all_names = np.array(columns.names, object)[columns.name[items]]
    training = table.states.load_training_samples(table.summary.model_id)
    if training is not None:
        known_names = state.rename_trained(table.states.get_class_names(table.summary.model_id))
        all_names = np.concatenate([all_names, np.array(known_names, object)[training[1]]])
    names, classes = np.unique(all_names, return_inverse=True)
    if not len(names):
        raise InputError("The project has no named images yet.")
    order = np.argsort(classes, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - classes[order].searchsorted(classes[order])
    rows = np.sort(np.argsort(ranks, kind="stable")[: max(MAX_REFERENCE_COUNT, len(names))])
    selected_items, training_rows = items[rows[rows < len(items)]], rows[rows >= len(items)] - len(items)
    parts = [table.load_features(selected_items)[1], *([training[0][training_rows]] if training is not None else [])]
    features = np.concatenate([part for part in parts if len(part)]).astype(np.float32)
    scores = np.concatenate([columns.score[selected_items], np.ones(len(training_rows))])
    return References(features, classes[rows], scores, ["" if state.get_attributes(n).is_ignored else n for n in names])


def export_graph(classifier: PixelClassifier, names: list[str]) -> onnx.ModelProto:
    """Return the ONNX model of `classifier`, with nodes that look up the best of `names` and its score."""
    geometry, helper, types = classifier.encoder.geometry, onnx.helper, onnx.TensorProto
    program = torch.onnx.export(
        classifier,
        (torch.zeros(2, geometry.crop, geometry.crop, 3, dtype=torch.uint8),),
        input_names=["pixels"],
        output_names=["scores"],
        dynamic_shapes=({0: "images"},),
        opset_version=OPSET_VERSION,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(names, object), "names"))
    model.graph.initializer.append(helper.make_tensor("class_axis", types.INT64, [1], [1]))
    model.graph.node.extend(
        [
            helper.make_node("ArgMax", ["scores"], ["best_class"], axis=1, keepdims=0),
            helper.make_node("Gather", ["names", "best_class"], ["name"]),
            helper.make_node("ReduceMax", ["scores", "class_axis"], ["score"], keepdims=0),
        ]
    )
    for output_name, output_type in (("score", types.FLOAT), ("name", types.STRING)):
        model.graph.output.insert(0, helper.make_tensor_value_info(output_name, output_type, ["images"]))
    sides = "both sides" if geometry.squash else "the shorter side"
    resizing = f"{geometry.interpolation}, {sides} to {geometry.resize}, then the central {geometry.crop}"
    helper.set_model_props(model, {"names": json.dumps(names), "resize": resizing})
    return model
