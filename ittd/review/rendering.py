"""Rendering of the self-contained HTML files in `templates/`."""

import base64
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from ittd.project.table import Table


def load_thumbnails(table: Table, ids: list[int], size: int) -> dict[int, bytes]:
    """Return a JPEG for each of `ids` that has a stored thumbnail or a readable file."""
    table.thumbnails.store_thumbnails(ids, size)
    return {item: jpeg for item in ids if (jpeg := table.thumbnails.get_thumbnail(item, size))}


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or f'{singular}s'}"


def format_period(days: Iterable[str]) -> str:
    """Format the range of ISO dates in `days`."""
    ordered = sorted(days)
    return " to ".join(dict.fromkeys(ordered[:1] + ordered[-1:]))


def encode_data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def render_template(name: str, **variables: object) -> str:
    """Render a template, with every variable escaped."""
    environment = Environment(
        loader=PackageLoader("ittd.review"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "quantity": format_count,
        "period": format_period,
        "data_url": encode_data_url,
        "number": "{:,.0f}".format,
        "percent": "{:.0%}".format,
    }
    return environment.get_template(name).render(variables)
