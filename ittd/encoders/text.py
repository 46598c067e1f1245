"""Text embeddings of class names."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ittd.core.cache import get_cache_root
from ittd.core.names import normalize_class_name
from ittd.core.storage import atomic_write, compute_digest, read_text
from ittd.core.types import Array, InputError
from ittd.encoders.base import Encoder
from ittd.vectors import normalize

DEFAULT_TEMPLATES = ["a photo of a {}."]


class TextTower:
    """Embeds prompts, and loads the encoder only for a list that is not in the cache.

    Args:
        identity: Identifies the encoder in the cache key.
        load: Returns the encoder.
        dim: The size of the image features that the text will be compared with, if it is known.
    """

    def __init__(self, identity: str, load: Callable[[], Encoder], dim: int | None) -> None:
        self.identity, self.load, self.dim = identity, load, dim

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def embed(self, prompts: Sequence[str]) -> Array:
        path = get_cache_root() / "text" / f"{compute_digest(self.identity, list(prompts))}.npy"
        if not path.exists():
            with atomic_write(path) as file:
                np.save(file, self.load().embed_text(prompts))
        rows = np.load(path)
        if self.dim not in (None, rows.shape[1]):
            raise InputError(f"{self.identity} has {rows.shape[1]} dimensions, but the features have {self.dim}.")
        return rows


class ClassPrompts:
    """Averages a class's prompts into its text embedding.

    Args:
        tower: Embeds the prompts, if there is one.
        templates: Sentences with `{}` for the name. The entry `imagenet` stands for CLIP's 80.
        descriptions: A JSON file of further sentences by class name.
        precomputed: Embeddings by name from an embeddings file. Templates or descriptions override them.
    """

    def __init__(
        self,
        tower: TextTower | None,
        templates: list[str] | None,
        descriptions: Path | None,
        precomputed: dict[str, Array],
    ) -> None:
        if tower is None and (templates or descriptions):
            raise InputError("Templates and descriptions need an encoder with a text tower.")
        self.tower = tower
        self.precomputed = (
            {} if templates or descriptions else {normalize_class_name(name): row for name, row in precomputed.items()}
        )
        self.templates = list(templates or DEFAULT_TEMPLATES)
        if "imagenet" in self.templates:
            from ittd.encoders.clip_encoder import get_imagenet_templates

            self.templates.remove("imagenet")
            self.templates += get_imagenet_templates()
        if invalid := [template for template in self.templates if "{}" not in template]:
            raise InputError(f"The template {invalid[0]!r} has no {{}} for the class name.")
        self.descriptions = _read_descriptions(descriptions) if descriptions else {}

    def can_embed(self, names: Sequence[str]) -> bool:
        return self.tower is not None or self._are_precomputed(names)

    def embed_name(self, name: str) -> Array | None:
        return self.embed_names([name])[0] if self.can_embed([name]) else None

    def embed_names(self, names: Sequence[str]) -> Array:
        if self._are_precomputed(names):
            return np.array([self.precomputed[normalize_class_name(name)] for name in names])
        assert self.tower is not None
        class_prompts = [
            [template.replace("{}", name.replace("_", " ")) for template in self.templates]
            + self.descriptions.get(normalize_class_name(name), [])
            for name in names
        ]
        embedded = self.tower.embed([prompt for prompts in class_prompts for prompt in prompts])
        starts = np.cumsum([0] + [len(prompts) for prompts in class_prompts[:-1]])
        return normalize(np.add.reduceat(embedded, starts))

    def _are_precomputed(self, names: Sequence[str]) -> bool:
        return all(normalize_class_name(name) in self.precomputed for name in names)


def _read_descriptions(path: Path) -> dict[str, list[str]]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict) or not all(
        isinstance(texts, list) and all(isinstance(text, str) for text in texts) for texts in content.values()
    ):
        raise InputError(f"{path} must map each class name to a list of sentences.")
    return {normalize_class_name(name): texts for name, texts in content.items()}
