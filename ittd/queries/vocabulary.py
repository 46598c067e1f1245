"""A general list of nouns, the same for every data set, and a fast search for an image's best noun."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ittd.core.types import Array, InputError, TextEncoder
from ittd.vectors import compute_principal_axes, normalize

PROMPT = "a photo of a {}."
SKETCH_DIM = 64
SHORTLIST_SIZE = 48
NAME_WEIGHT = 0.5  # the spread of the class names, relative to the nouns', in the semantic axes


def load_general_nouns() -> list[str]:
    """Return the WordNet synsets of ImageNet-12k whose first lemma is one word, from the files that timm ships."""
    timm = find_spec("timm")  # importing it would import torch
    if timm is None or timm.origin is None:
        raise InputError("The general vocabulary needs timm: install it, or set `vocabulary` to false.")
    directory = Path(timm.origin).parent / "data" / "_info"
    synsets = set((directory / "imagenet12k_synsets.txt").read_text("utf-8").split())
    lines = (directory / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
    entries = (line.split("\t") for line in lines)
    lemmas = {names.split(",")[0].lower() for synset, names in entries if synset in synsets}
    return sorted(lemma for lemma in lemmas if lemma.isalpha())


class Vocabulary:
    """The text embeddings of the general nouns."""

    def __init__(self, text_encoder: TextEncoder) -> None:
        prompts = [PROMPT.format(noun) for noun in load_general_nouns()]
        self.text = normalize(np.asarray(text_encoder.embed(prompts), np.float32))
        self._axes = compute_principal_axes(self.text, SKETCH_DIM).T
        self._sketches = np.ascontiguousarray((self.text @ self._axes).T)

    def compute_best_similarity(self, feature: Array) -> float:
        """Return the largest dot product of `feature` with a noun's text embedding.

        A low-dimensional projection selects SHORTLIST_SIZE rows for the exact comparison, which saves memory traffic.
        """
        shortlist = (feature @ self._axes @ self._sketches).argpartition(-SHORTLIST_SIZE)[-SHORTLIST_SIZE:]
        return float((self.text[shortlist] @ feature).max())

    def compute_semantic_axes(self, names: Array, count: int) -> Array:
        """Return `count` principal axes of the nouns, which exclude much of an image's style and noise.

        The class name embeddings in `names` add the directions that separate the task's own classes.
        """

        def standardize_rows(rows: Array) -> Array:
            centred = rows - rows.mean(0)
            return normalize(centred.ravel()).reshape(rows.shape)

        return compute_principal_axes(
            np.vstack([standardize_rows(self.text), NAME_WEIGHT * standardize_rows(names)]), count
        ).T

    def describe_source(self) -> str:
        """Return the vocabulary's name, to be stated beside results."""
        return f"{len(self.text):,} one-word WordNet nouns of ImageNet-12k"
