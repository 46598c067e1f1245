"""Small trees in each official layout, and the stream orders."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import create_image, write_class_directories, write_cub, write_image
from hypothesis import given
from hypothesis import strategies as st

from ittd.core.types import InputError
from ittd.data.benchmarks import read_directory
from ittd.data.orders import compute_stream_order


def read_labels(root, part="test", domain=None):
    dataset = read_directory(Path(root), part, domain)
    split = getattr(dataset, part)
    assert all(not isinstance(image, Path) or image.is_file() for image in split.images)
    return dataset.class_names, dataset.num_known, split.labels.tolist()


def test_cifar100():
    directory, pixels = Path("data/cifar-100-python"), np.array(create_image(0, 0))
    directory.mkdir(parents=True)
    batch = {"data": pixels.transpose(2, 0, 1).reshape(1, -1), "fine_labels": [9], "filenames": ["a.png"]}
    (directory / "test").write_bytes(pickle.dumps(batch, protocol=2))
    (directory / "meta").write_bytes(pickle.dumps({"fine_label_names": list("abcdefghij")}, protocol=2))
    assert read_labels("data") == read_labels(directory) == (list("abcdefghij"), 7, [9])
    assert np.array_equal(read_directory(directory, "test", None).test.images[0], pixels)


def test_cub200():
    write_cub(Path("CUB_200_2011"), [7, 0, 3])
    assert read_labels(".") == ([f"Bird_{label}" for label in range(8)], 6, [7, 0, 3])
    assert len(read_labels(".", "train")[2]) == 30
    Path("CUB_200_2011/train_test_split.txt").write_text("1 1\n")
    with pytest.raises(InputError, match="official layout"):
        read_labels(".")


def test_tiny_imagenet_follows_wnids_and_streams_the_validation_images():
    for path in ("train/n01/images/a.JPEG", "train/n02/images/b.JPEG", "val/images/val_0.JPEG", "test/images/c.JPEG"):
        write_image(Path(path), 0, 0)
    Path("wnids.txt").write_text("n02\r\nn01\r\n")
    Path("words.txt").write_text("n00\tentity\nn01\tgoldfish, Carassius auratus\nn02\tEgyptian cat\n")
    Path("val/val_annotations.txt").write_text("val_0.JPEG\tn01\t0\t32\t44\t62\n")
    assert read_labels(".") == (["Egyptian cat", "goldfish"], 1, [1])
    assert read_labels(".", "train")[2] == [1, 0]


@pytest.mark.parametrize("name", ["imagenet-r", "imagenet-a"])
def test_imagenet_variants_get_class_names_and_a_four_to_one_split(name):
    for wnid in ("n01443537", "n01484850", "n01494475", "n01498041", "n01514859"):
        write_image(Path("data", name, wnid, "0.jpg"), 0, 0)
    Path("data", name, "README.txt").touch()
    names = ["goldfish", "great white shark", "hammerhead shark", "stingray", "hen"]
    assert read_labels("data") == read_labels(f"data/{name}") == (names, 4, [0, 1, 2, 3, 4])


def test_domainnet_has_345_classes_although_painting_lacks_one():
    for domain, labels in (("clipart", range(345)), ("painting", set(range(345)) - {300})):
        for label in labels:
            Path(domain, f"thing_{label}").mkdir(parents=True)
            Path(domain, f"thing_{label}", "0.jpg").touch()
        Path(f"{domain}_test.txt").write_text("".join(f"{domain}/thing_{label}/0.jpg {label}\n" for label in labels))
    names, num_known, labels = read_labels(".", domain="painting")
    assert (len(names), num_known, names[300], labels[-1]) == (345, 276, "syringe", 344)
    assert read_labels(".", domain="clipart")[0][300] == "thing_300"
    with pytest.raises(InputError, match="several domains"):
        read_labels(".")


def test_classes_with_training_images_come_first():
    write_class_directories(Path("Train"), [2, 3], 1)
    write_class_directories(Path("test"), [0, 3], 1)
    Path("Train/empty").mkdir()
    assert read_labels(".") == (["class 2", "class 3", "class 0"], 2, [2, 1])


def test_a_class_may_be_called_train():
    for name in ("bus", "train"):
        write_image(Path(name, "0.png"), 0, 0)
    assert read_labels(".", "train") == (["bus", "train"], 2, [0, 1])


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=80),
    st.sampled_from(["shuffled", "given", "staggered", "bursty"]),
    st.integers(0, 99),
)
def test_every_order_is_a_seeded_permutation(labels, order, seed):
    rows = compute_stream_order(np.array(labels), 4, order, seed)
    assert sorted(rows) == list(range(len(labels)))
    assert np.array_equal(rows, compute_stream_order(np.array(labels), 4, order, seed))


def test_the_orders_have_their_shapes():
    labels = np.arange(20_000) % 10
    assert np.array_equal(
        compute_stream_order(labels, 6, "shuffled", 1), compute_stream_order(labels[::-1], 2, "shuffled", 1)
    )
    staggered, bursty = (labels[compute_stream_order(labels, 6, order, 0)] for order in ("staggered", "bursty"))
    # The classes start at times 0, 0.2, 0.4 and 0.6, by which these shares of the samples have come.
    first_seen = sorted((staggered == label).argmax() / len(labels) for label in range(6, 10))
    assert first_seen == pytest.approx([0, 0.14, 0.305, 0.503], abs=0.02)
    assert len(labels) / np.count_nonzero(np.diff(bursty)) == pytest.approx(11, abs=1)
