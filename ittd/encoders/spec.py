"""The specification from which an encoder is loaded."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ittd.core.storage import compute_digest, compute_file_digest
from ittd.core.types import InputError
from ittd.encoders.base import Encoder, Framing
from ittd.encoders.names import CLIP, DINO


@dataclass
class EncoderSpec:
    """`timm:NAME`, `open_clip:ARCHITECTURE/TAG` or `open_clip:local-dir:DIRECTORY`, with optional local weights."""

    name: str
    weights: Path | None = None
    image_size: int = 224
    framing: Framing = "centre"

    def __post_init__(self) -> None:
        if self.weights is not None and not self.weights.is_file():
            raise InputError(f"The encoder weights {self.weights} do not exist.")

    @property
    def has_text(self) -> bool:
        return self.name.startswith("open_clip:")

    @cached_property
    def identity(self) -> str:
        """An identifier that needs no loading: the name and a digest of any local files."""
        name, _, directory = self.name.partition("local-dir:")
        files = [self.weights] if self.weights else sorted(Path(directory).glob("*.*")) if directory else []
        return f"{name} with weights {compute_digest(*map(compute_file_digest, files))[:12]}" if files else name

    def load(self) -> Encoder:
        library, _, model = self.name.partition(":")
        encoder_class: type[Encoder]
        if library == "timm":
            from ittd.encoders.timm_encoder import TimmEncoder as encoder_class
        elif library == "open_clip":
            from ittd.encoders.clip_encoder import ClipEncoder as encoder_class
        else:
            raise InputError(f"Unknown encoder {self.name!r}. Name one like {DINO} or {CLIP}.")
        try:
            encoder = encoder_class.create(model, self.weights, self.image_size).eval().requires_grad_(False)
        except Exception as error:  # both libraries and their downloaders raise a variety of types
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise InputError(f"Could not load the encoder {self.name}: {reason}") from error
        encoder.reload = self.load
        if self.framing == "whole":
            encoder.geometry = encoder.geometry.to_whole_frame()
        return encoder
