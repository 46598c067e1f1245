"""The settings under `--data`, and the reading of `--data.root` for each command."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from lightning import LightningDataModule

from ittd.core.loader import Loader
from ittd.core.names import normalize_class_name, validate_unique_names
from ittd.core.settings import serialize_setting
from ittd.core.sheets import read_class_list
from ittd.core.types import Array, InputError, State, require_fractions, require_positive
from ittd.data.augment import Corruption
from ittd.data.benchmarks import download_cifar100, read_directory
from ittd.data.boxes import BoxFile
from ittd.data.dataset import Dataset, Split, create_item_split
from ittd.data.directories import read_unlabelled_directory
from ittd.data.embeddings import EmbeddingsFile
from ittd.data.manifest import is_manifest, read_manifest
from ittd.data.orders import Order, Shape, compute_stream_order, is_labelled, subsample_classes
from ittd.data.reader import RankBatch, Reader
from ittd.data.torch_datasets import TorchDatasets
from ittd.data.training import Batches
from ittd.data.validation import ValidationSplit, split_for_validation
from ittd.engine.model import Model
from ittd.engine.review import ReviewPlan
from ittd.vectors import sample_per_class

SPEED_SETTINGS = ("batch_size", "num_workers", "download")  # they do not affect results
UNSAVED_ARGUMENTS = ("self", "__class__", "datasets")
DATASET_ARGUMENTS = {"train_dataset": "train", "test_dataset": "test"}


class StreamData(LightningDataModule):
    """The data source, and the construction of the stream from it.

    In Python, the keyword arguments `train_dataset` and `test_dataset` can replace `root`. Each is a map-style torch
    Dataset of (image, label) pairs.

    Args:
        root: A benchmark in its official layout, class directories, a CSV manifest or an `.npz` embeddings file.
            For `predict`, any directory of images.
        split: `validation` makes `fit` and `test` use the training part alone. Some known classes become novel
            classes, and half of the training samples become the stream.
        num_known: The index of known classes, which come first in the class list. The default is the benchmark's
            split, or the index of classes that have training samples.
        unseen_ratio: An alternative to `num_known`: the number of new classes per known class.
        num_classes: Restrict the `test` stream to the first `num_classes` classes.
        class_names: The known classes, for a method that needs no `fit`: a list, or a file with one per line.
        order: The order of the `test` stream.
        shape: Subsample the `test` stream: `long-tail` keeps between all and 1/20 of each class, and `rare` keeps a
            fifth of each new class. The remaining samples are shuffled.
        review_answers: In `test`, simulate a person who gives this many answers per new class present, to the
            query's questions about earlier samples. The answers replace the oracle.
        review_days: The review comes after each of this many equal parts of the stream.
        review_at_once: Ask for a day's questions together, instead of after each answer.
        review_with_labeler: Let the labeler hold the review's answers, as in a project; the method then only
            supplies clusters.
        wrong_answers: The fraction of the review's answers that name another class of the stream.
        span: The fraction of a staggered stream over which new classes arrive.
        burst_length: The mean length of a run in a bursty stream.
        repeats: Passes over the `test` samples, each in an order of its own.
        corruptions: Such as `[none, noise:2, blur]`: one for each equal part of the `test` stream.
        image_root: The directory that an embeddings file's `test_paths` are relative to, for SegAssist.
        boxes: MegaDetector or COCO JSON. Each box is a sample, and a frame without one is empty.
        box_threshold: The minimum confidence of a box. The default is the file's recommendation, or 0.2.
        domain: The DomainNet domain, if the root holds several.
        download: Download CIFAR-100 into the root if it is not there.
        val_fraction: The fraction of each known class held out in `fit` for validation and calibration.
        labelled_share: As in on-the-fly category discovery: `fit` gets this fraction of the known classes' training
            samples, and `test` streams all other training samples.
        train_per_class: Use at most this many random training samples of each class.
        train_batch_size: For all processes together. By default the method chooses.
        batch_size: Images encoded at a time by each process. The default depends on the device.
        num_workers: Decoding processes for each process. By default none on a CPU and up to 14 on a GPU.
    """

    dataset: Dataset
    reader: Reader
    lists_directory = True  # False for a project, which scans the root itself and opens only new files
    batches: Batches  # during `fit`

    def __init__(
        self,
        root: Path | None = None,
        num_known: int | None = None,
        num_classes: int | None = None,
        class_names: list[str] | Path | None = None,
        order: Order = "shuffled",
        span: float = 0.8,
        burst_length: float = 10,
        repeats: int = 1,
        corruptions: list[str] | None = None,
        image_root: Path | None = None,
        domain: str | None = None,
        download: bool = False,
        val_fraction: float = 0.1,
        train_per_class: int | None = None,
        train_batch_size: int | None = None,
        batch_size: int | None = None,
        num_workers: int | None = None,
        shape: Shape = "natural",
        review_answers: float | None = None,
        review_days: int = 5,
        review_at_once: bool = False,
        wrong_answers: float = 0,
        boxes: Path | None = None,
        box_threshold: float | None = None,
        labelled_share: float | None = None,
        split: Literal["test", "validation"] = "test",
        unseen_ratio: float | None = None,
        review_with_labeler: bool = False,
        **datasets: Any,  # hidden from the CLI parser, which would import any class that a checkpoint names here
    ) -> None:
        root, image_root, boxes = (None if path is None else Path(path) for path in (root, image_root, boxes))
        class_names = Path(class_names) if isinstance(class_names, str) else class_names
        arguments = dict(locals())
        self._settings = serialize_setting(
            {name: arguments[name] for name in arguments if name not in UNSAVED_ARGUMENTS}
        )
        super().__init__()
        if split not in ("test", "validation"):
            raise InputError(f"`split` must be 'test' or 'validation', but it is {split!r}.")
        self.split, self.unseen_ratio = split, unseen_ratio
        require_positive(self, "unseen_ratio")
        if unseen_ratio and (num_known or class_names):
            raise InputError("`unseen_ratio` cannot be combined with `num_known` or `class_names`.")
        self.root, self.num_known, self.class_names = root, num_known, class_names
        self.order, self.span, self.burst_length = order, span, burst_length
        self.shape, self.box_threshold, self.labelled_share = shape, box_threshold, labelled_share
        require_fractions(self, "box_threshold", "labelled_share")
        require_positive(self, "labelled_share")
        self.boxes = BoxFile(boxes, box_threshold) if boxes else None
        self.review = None
        if review_answers is not None:
            self.review = ReviewPlan(review_answers, review_days, review_at_once, wrong_answers, review_with_labeler)
        elif wrong_answers or review_at_once or review_with_labeler:
            raise InputError("`wrong_answers`, `review_at_once` and `review_with_labeler` need --data.review_answers.")
        self.corruptions = [Corruption.parse(text) for text in corruptions or ["none"]]
        self.image_root, self.domain, self.download = image_root, domain, download
        self.val_fraction, self.train_batch_size = val_fraction, train_batch_size
        self.batch_size, self.num_workers = batch_size, num_workers
        self.num_classes, self.repeats, self.train_per_class = num_classes, repeats, train_per_class
        require_positive(
            self, "num_known", "num_classes", "repeats", "train_per_class", "train_batch_size", "batch_size"
        )
        require_positive(self, "num_workers", allow_zero=True)
        if not 0 <= val_fraction < 1:
            raise InputError(f"`val_fraction` must be at least 0 and below 1, but it is {val_fraction}.")
        self.start = 0  # the first position that the stream has not processed
        self._torch_datasets = self._wrap_datasets(datasets)

    def _wrap_datasets(self, arguments: State) -> TorchDatasets | None:
        if unknown := arguments.keys() - DATASET_ARGUMENTS.keys():
            raise TypeError(f"StreamData got an unexpected keyword argument {min(unknown)!r}.")
        datasets = {DATASET_ARGUMENTS[name]: dataset for name, dataset in arguments.items() if dataset is not None}
        if datasets and (self.root or self.boxes):
            raise InputError("`train_dataset` and `test_dataset` cannot be combined with `root` or `boxes`.")
        return TorchDatasets(datasets, self.read_class_names()) if datasets else None

    def get_settings(self) -> State:
        return {name: value for name, value in self._settings.items() if name not in SPEED_SETTINGS}

    def open_training(self, model: Model, seed: int) -> list[str]:
        """Create the reader of the training samples, and return the names of the known classes."""
        self.dataset = self._read_part("train")
        names, split = self._select_known_classes(self.read_class_names()), self.dataset.train
        assert split is not None
        if self.split == "validation":
            validation = self._hold_out_classes()
            names, rows = names[: validation.num_known], validation.train_rows
        else:
            rows = np.arange(len(split))
            if self.labelled_share:
                rows = rows[is_labelled(split.labels, len(names), self.labelled_share)]
        rng = np.random.default_rng(seed)
        rows = rows[sample_per_class(split.labels[rows], self.train_per_class or len(rows), rng)]
        self._resolve_framing(model)
        self.reader = self.create_reader(split, rows[split.labels[rows] < len(names)], model)
        return names

    def open_stream(self, model: Model, checkpoint: State | None, seed: int) -> list[str]:
        """Create the reader of the labelled stream, and return the names of the known classes."""
        if checkpoint is not None:
            self._check_checkpoint_split(checkpoint)
        part = "train" if self.labelled_share or self.split == "validation" else "test"
        self.dataset = self._read_part(part)
        split = getattr(self.dataset, part)
        if self.split == "validation":
            names, candidates = self._select_validation_stream(checkpoint)
        else:
            names, candidates = self._select_test_stream(split, checkpoint)
        if self.image_root is not None:
            if split.paths is None or not self.image_root.is_dir():
                raise InputError(
                    "--data.image_root must be a directory, and the embeddings file must have `test_paths`."
                )
            split.images = [self.image_root / path for path in split.paths]
        if split.features is not None and any(self.corruptions):
            raise InputError("Corruptions need images, not an embeddings file.")
        candidates = candidates[split.labels[candidates] < (self.num_classes or len(self.dataset.class_names))]
        if not len(candidates):
            raise InputError(f"The stream is empty: no sample has a label below num_classes={self.num_classes}.")
        candidates = candidates[subsample_classes(split.labels[candidates], len(names), self.shape, seed)]
        order = partial(
            compute_stream_order,
            split.labels[candidates],
            len(names),
            self.order,
            span=self.span,
            burst_length=self.burst_length,
        )
        rows = candidates[np.concatenate([order(seed + (repeat << 32)) for repeat in range(self.repeats)])]
        self._resolve_framing(model)
        self.reader = self.create_reader(split, rows, model)
        self.reader.views, self.reader.corruptions, self.reader.seed = model.views, self.corruptions, seed
        return names

    def _select_test_stream(self, split: Split, checkpoint: State | None) -> tuple[list[str], Array]:
        """Return the names of the known classes and the rows of the stream."""
        names = self._select_known_classes(
            self._match_checkpoint(checkpoint) if checkpoint else self.read_class_names()
        )
        if self.labelled_share:
            return names, np.flatnonzero(~is_labelled(split.labels, len(names), self.labelled_share))
        return names, np.arange(len(split))

    def _select_validation_stream(self, checkpoint: State | None) -> tuple[list[str], Array]:
        """Return the names of the classes that stay known and the rows of the stream."""
        if checkpoint is None and self.dataset.is_single_directory:
            raise InputError(f"--data.split validation needs a separate training part, but {self.root} has none.")
        names = self._select_known_classes(self.read_class_names())
        validation = self._hold_out_classes()
        names = names[: validation.num_known]
        if checkpoint is not None and list(map(normalize_class_name, checkpoint["names"])) != list(
            map(normalize_class_name, names)
        ):
            raise InputError("The checkpoint is for another class list. Use the --data.num_known of its `fit`.")
        return names, validation.stream_rows

    def _hold_out_classes(self) -> ValidationSplit:
        """Split the training part, and reduce the data set's known classes to those that stay known."""
        dataset, split = self.dataset, self.dataset.train
        assert split is not None
        is_visible = split.labels < dataset.num_known
        if self.labelled_share:
            is_visible = is_labelled(split.labels, dataset.num_known, self.labelled_share)
        rows = np.flatnonzero(is_visible)
        validation = split_for_validation(split, rows, dataset.num_known, len(dataset.class_names))
        dataset.num_known = validation.num_known
        return validation

    def open_unlabelled(self, model: Model) -> list[str]:
        """Create a reader of all samples in input order, and return the names of the known classes, if specified."""
        if self._torch_datasets or is_manifest(root := self.get_existing_root()):
            self.dataset = self._read_part("test")
        elif root.is_file():
            self.dataset = EmbeddingsFile(root).read_part("test", labelled=False)
        elif self.lists_directory:
            self.dataset = read_unlabelled_directory(root, self.boxes)
        else:
            self.dataset = Dataset([], 0, test=create_item_split(root, []), framing="whole")
        split = self.dataset.test
        if split is None or (self.lists_directory and not split):
            raise InputError(f"{self.root} is empty: it holds no images.")
        self._resolve_framing(model)
        self.reader = self.create_reader(split, np.arange(len(split)), model)
        self.reader.views = model.views
        return self.read_class_names() or self.dataset.class_names[: self.num_known]

    @property
    def precomputed_dim(self) -> int | None:
        features = self.reader.split.features
        return None if features is None else features.shape[1]

    def create_reader(self, split: Split, rows: Array, model: Model) -> Reader:
        return Reader(split, rows, model.load_encoder, batch_size=self.batch_size, num_workers=self.num_workers)

    def train_dataloader(self) -> Any:
        assert self.trainer is not None
        progress: Any = self.trainer.fit_loop.epoch_loop.batch_progress
        return self.batches.create_training_loader(lambda: progress.total.processed)

    def val_dataloader(self) -> Any:
        if self.trainer and self.trainer.state.fn == "validate":
            self._open_stage()
        return self.batches.create_validation_loader()

    def test_dataloader(self) -> Loader:
        self._open_stage()
        return self.reader.create_loader(self.start)

    def predict_dataloader(self) -> Loader:
        self._open_stage()
        return self.reader.create_loader()

    def _open_stage(self) -> None:
        assert self.trainer is not None
        self.trainer.lightning_module.open_stage()  # type: ignore[operator]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return (
            batch if isinstance(batch, RankBatch) else super().transfer_batch_to_device(batch, device, dataloader_idx)
        )

    def read_class_names(self) -> list[str] | None:
        if not isinstance(self.class_names, Path):
            return self.class_names
        return read_class_list(self.class_names)

    def get_existing_root(self) -> Path:
        if self.root is None:
            raise InputError("Give the data with --data.root.")
        if self.download and not (self.root / "cifar-100-python").exists():
            download_cifar100(self.root)
        if not self.root.exists():
            raise InputError(f"The data root {self.root} does not exist.")
        return self.root

    def _read_part(self, part: str) -> Dataset:
        if self._torch_datasets:
            dataset = self._torch_datasets.read_part(part)
        elif is_manifest(root := self.get_existing_root()):
            if self.boxes:
                raise InputError("--data.boxes needs a directory of images, not a manifest.")
            dataset = read_manifest(root, part)
        elif root.is_file():
            dataset = EmbeddingsFile(root).read_part(part)
        else:
            dataset = read_directory(root, part, self.domain, self.boxes)
        if not len(getattr(dataset, part)):
            raise InputError(f"The {part} part of {self.root or 'the data'} is empty.")
        validate_unique_names(dataset.class_names)
        return dataset

    def _resolve_framing(self, model: Model) -> None:
        dataset = self.dataset
        model.framing, model.ready_size = model.framing or dataset.framing or "centre", dataset.image_size
        if any(split is not None and split.features is not None for split in (dataset.train, dataset.test)):
            if self.boxes:
                raise InputError("Boxes need images, not an embeddings file.")
            if dataset.framing not in (None, model.framing):
                raise InputError(f"The features have framing={dataset.framing}, but the model has {model.framing}.")

    def _select_known_classes(self, names: list[str] | None) -> list[str]:
        dataset = self.dataset
        if names is not None:
            validate_unique_names(names)
            missing = dataset.move_classes_first(names)
            if missing and (dataset.text is not None or len(missing) == len(names)):
                raise InputError(f"The class list does not match {self.root}, which has no class {missing[0]!r}.")
        elif self.unseen_ratio:
            dataset.num_known = max(round(len(dataset.class_names) / (1 + self.unseen_ratio)), 1)
        dataset.num_known = self.num_known or dataset.num_known
        if dataset.num_known > len(dataset.class_names):
            raise InputError(
                f"--data.num_known is {self.num_known}, but there are only {len(dataset.class_names)} classes."
            )
        return dataset.class_names[: dataset.num_known]

    def _check_checkpoint_split(self, checkpoint: State) -> None:
        """Refuse a checkpoint whose training samples could be in the stream."""
        settings = checkpoint.get("data", {})
        if (split := settings.get("split", "test")) != self.split:
            raise InputError(
                f"The checkpoint was fitted with --data.split {split}. Run `ittd fit --data.split {self.split}`."
            )
        if (self.labelled_share or split == "validation") and self.labelled_share != settings.get("labelled_share"):
            raise InputError("The checkpoint has another --data.labelled_share, so it may have seen the stream.")

    def _match_checkpoint(self, checkpoint: State) -> list[str]:
        """Return the checkpoint's class names, after checking them against the data set."""
        names, dataset = checkpoint["names"], self.dataset
        if self.num_known not in (None, len(names)):
            raise InputError(
                f"The checkpoint is for another class list: {len(names)} known classes, not {self.num_known}."
            )
        if (
            dataset.is_single_directory
            and not self.labelled_share
            and checkpoint["data"]["root"] == self._settings["root"]
        ):
            raise InputError(f"{self.root} holds the training images. Give the test images with --data.root.")
        if dataset.lists_known_classes and self.class_names is None:
            for index, (name, actual_name) in enumerate(
                zip(names, dataset.class_names + [""] * len(names), strict=False)
            ):
                if normalize_class_name(name) != normalize_class_name(actual_name):
                    raise InputError(
                        f"The checkpoint is for another class list: its class {index} is {name!r}, "
                        f"but that of {self.root} is {actual_name!r}."
                    )
        return names
