"""A project of drawn moths, created by the real `fit` and `predict` with no download."""

import colorsys
import math
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import ExifTags, Image, ImageDraw, ImageOps

from ittd.cli.trainer import Commands
from ittd.core.types import Array

# Each synthetic species: hues of the fore and hind wings, lightness, marks, relative frequency and first night.
SPECIES = {
    "emerald": (0.40, 0.36, 0.48, "bands", 5, 0),
    "brimstone": (0.14, 0.13, 0.60, "spots", 4, 0),
    "copper": (0.05, 0.07, 0.42, "spots", 4, 0),
    "blue eye": (0.58, 0.55, 0.55, "eyes", 3, 0),
    "plum": (0.80, 0.76, 0.38, "bands", 2, 0),
    "rose": (0.93, 0.12, 0.68, "bands", 3, 1),
    "tiger": (0.08, 0.99, 0.24, "eyes", 3, 3),
    "ghost": (0.50, 0.50, 0.90, "spots", 2, 5),
}
KNOWN_COUNT, TRAINING_IMAGE_COUNT, NIGHT_COUNT, VISITS_PER_NIGHT = 5, 20, 7, 50
SIDE, DRAWN_SIDE = 384, 512
ENCODER, ENCODED_SIDE = "test_vit2", 160
FIRST_NIGHT = datetime(2026, 6, 1, 22)


def create_demo_project(directory: Path) -> Path:
    """Create the project in `directory` and return its path. An existing project keeps its answers."""
    project, weights = directory / "moths", directory / "random_weights.pt"
    if any(project.glob("state_*.pt")):
        return project
    print(
        f"Drawing {NIGHT_COUNT} nights of a moth trap. "
        f"{len(SPECIES) - KNOWN_COUNT} species are not among the training images."
    )
    _write_images(directory, np.random.default_rng(0))
    _write_weights(weights)
    encoder = [f"--model.encoder=timm:{ENCODER}", f"--model.encoder_weights={weights}", "--model.runtime=exact"]
    encoder.append(f"--model.image_size={ENCODED_SIDE}")
    fit = Commands("fit", ["--config=own_images", f"--data.root={directory / 'known'}", *encoder])
    checkpoint = fit.run.directory / "last.ckpt"
    Commands("predict", [f"--ckpt_path={checkpoint}", f"--data.root={directory / 'inbox'}", f"--state={project}"])
    return project


def _write_weights(path: Path) -> None:
    """Write an untrained transformer whose patch embedding is the mean colour, which separates these species."""
    torch.manual_seed(0)
    network = timm.create_model(ENCODER)
    for name, weight in network.state_dict().items():
        if name == "patch_embed.proj.weight":
            weight[:] = torch.randn(len(weight), 3, 1, 1) / weight[0, 0].numel()
        elif ".mlp." in name and weight.ndim == 2:
            weight.normal_(0, weight.shape[1] ** -0.5)
        elif ".ls2." in name:  # the layers' scale starts near zero
            weight.fill_(1)
    torch.save(network.state_dict(), path)


def _write_images(directory: Path, rng: np.random.Generator) -> None:
    for species in list(SPECIES)[:KNOWN_COUNT]:
        for index in range(TRAINING_IMAGE_COUNT):
            _save_image(
                _render_photograph(_draw_moth(species, rng), rng), directory / "known" / species / f"{index}.jpg"
            )
    for night in range(NIGHT_COUNT):
        weights = np.array([weight * (night >= first) for *_, weight, first in SPECIES.values()])
        for visit, species in enumerate(rng.choice(list(SPECIES), VISITS_PER_NIGHT, p=weights / weights.sum())):
            moth, start = _draw_moth(species, rng), FIRST_NIGHT + timedelta(days=night, minutes=2 * visit)
            for shot in range(rng.choice([1, 1, 2, 3])):
                taken = start + timedelta(seconds=shot)
                _save_image(
                    _render_photograph(moth, rng),
                    directory / "inbox" / f"night {night + 1}" / f"{taken:%H%M%S}.jpg",
                    taken,
                )


def _save_image(image: Image.Image, path: Path, taken: datetime | None = None) -> None:
    exif = Image.Exif()
    if taken:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90, exif=exif)


def _draw_moth(species: str, rng: np.random.Generator) -> Image.Image:
    """Draw the right half of a moth, and mirror it."""
    fore, hind, lightness, marks, *_ = SPECIES[species]
    shift, lightness = rng.normal(0, 0.012), lightness + rng.normal(0, 0.03)

    def to_rgb(hue: float, light: float) -> tuple[int, ...]:
        return tuple(round(255 * part) for part in colorsys.hls_to_rgb(hue + shift, min(max(light, 0), 0.97), 0.62))

    half = Image.new("RGBA", (DRAWN_SIDE, DRAWN_SIDE))
    draw, middle = ImageDraw.Draw(half), DRAWN_SIDE / 2
    for hue, angle, length, width in ((hind, 0.75, 175.0, 0.62), (fore, -0.38, 245.0, 0.52)):
        angle, length = angle + rng.normal(0, 0.06), length * rng.uniform(0.92, 1)
        layers = [(1, -0.2), (0.94, 0), *([(0.72, 0.2), (0.64, -0.05)] if marks == "bands" else []), (0.3, -0.1)]
        for scale, change in layers:
            draw.polygon(
                _compute_wing_outline(angle, scale * length, width).ravel().tolist(), to_rgb(hue, lightness + change)
            )
        points = _compute_wing_outline(angle, 0.72 * length, 0.7 * width)
        if marks == "spots":
            for point in points[8:-7:8].tolist():
                draw.circle(point, rng.uniform(5, 9), to_rgb(hue, 0.15))
        elif marks == "eyes":
            for radius, light in ((27, 0.9), (19, 0.1), (6, 0.9)):
                draw.circle(points[len(points) // 2].tolist(), radius, to_rgb(0.12, light))
    draw.line([(middle, middle - 55), (middle + 18, middle - 110), (middle + 50, middle - 140)], "#3a302a", 4, "curve")
    half.alpha_composite(ImageOps.mirror(half))
    draw.ellipse([middle - 16, middle - 45, middle + 16, middle + 105], "#4a3d34")
    draw.circle((middle, middle - 52), 15, "#3a302a")
    return half.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def _compute_wing_outline(angle: float, length: float, width: float) -> Array:
    steps = np.linspace(-1, 1, 49)
    angles, radii = angle + width * steps, length * np.cos(steps * math.pi / 2).clip(0) ** 0.3
    return DRAWN_SIDE / 2 + (radii * [np.cos(angles), np.sin(angles)]).T


def _render_photograph(moth: Image.Image, rng: np.random.Generator) -> Image.Image:
    background = rng.normal(0, 3, (4, 4, 1)) + rng.normal(0, 2) + (206, 203, 194)
    image = Image.fromarray(background.astype(np.uint8)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    posed = moth.rotate(rng.normal(0, 22), Image.Resampling.BICUBIC, translate=tuple(rng.normal(0, 5, 2)))
    image.paste(posed, mask=posed)
    return image
