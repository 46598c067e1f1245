"""An embeddings file's limits are checked before its arrays take memory."""

import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import write_embeddings

from ittd.core.types import InputError
from ittd.data.embeddings import MAX_CLASSES, MAX_DIM, EmbeddingsFile


@pytest.mark.parametrize(
    ("key", "shape", "kind", "is_whole", "cause"),
    [
        ("test_features", (320, 8 * MAX_DIM), "|u1", True, "at most 8192"),
        ("text_features", (320, 8 * MAX_DIM), "|u1", True, "at most 8192"),
        ("class_names", (20 * MAX_CLASSES,), "<U2", True, "limit"),
        ("test_features", (10**9, 32), "<f4", False, "damaged"),
        ("test_labels", (10**11,), "<i8", False, "damaged"),
    ],
)
def test_an_oversized_array_is_refused_from_its_header(key, shape, kind, is_whole, cause):
    path = write_embeddings("a.npz", **{key: None})
    with zipfile.ZipFile(path, "a") as archive, archive.open(f"{key}.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"shape": shape, "descr": kind, "fortran_order": False})
        file.write(np.zeros(shape, kind).data if is_whole else b"")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            EmbeddingsFile(Path(path)).read_part("test")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
