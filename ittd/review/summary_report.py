"""The report to send on: one HTML file with counts, accuracy, and images that a person has labelled."""

from datetime import date
from pathlib import Path

from ittd.core.storage import write_text
from ittd.project import overview
from ittd.project.sampling import sample_rows
from ittd.project.table import Table
from ittd.review.rendering import load_thumbnails, render_template

THUMBNAIL_SIZE = 160
IMAGES_PER_GALLERY, MAX_GALLERY_COUNT = 6, 500


def write_summary_report(table: Table, path: Path, include_private: bool = False) -> str:
    """Write the report, and return a line for the console. `include_private` adds the images of private classes."""
    status = overview.compute_status(table, overview.get_accuracy(table))
    classes = [info for info in status.classes if info.kind in ("trained", "named") and info.size]
    withheld_names = [info.name for info in classes if info.is_private and not include_private]
    gallery_names = [info.name for info in classes if info.answered and info.name not in withheld_names]
    galleries = {name: images for name in gallery_names[:MAX_GALLERY_COUNT] if (images := _load_gallery(table, name))}
    page = render_template(
        "summary_report.html",
        project=table.database.directory.resolve().name,
        today=date.today().isoformat(),
        status=status,
        classes=classes,
        unnamed_count=sum(info.size for info in status.classes if info.kind in ("group", "unmatched")),
        ignored_count=sum(info.size for info in status.classes if info.kind == "ignored"),
        galleries=galleries,
        withheld_names=withheld_names,
        omitted_gallery_count=len(gallery_names[MAX_GALLERY_COUNT:]),
        thumbnail_size=THUMBNAIL_SIZE,
    )
    write_text(path, page)
    summary = f"Wrote {path}, with {sum(map(len, galleries.values())):,} image(s) that a person has labelled."
    return f"{summary} It has no image of {', '.join(withheld_names)}." if withheld_names else summary


def _load_gallery(table: Table, name: str) -> list[bytes]:
    """Return thumbnails of the most typical images that a person has labelled as `name`."""
    ids = sample_rows(table, table.select_indices(name, source="person"))[0][:IMAGES_PER_GALLERY]
    return list(load_thumbnails(table, ids, THUMBNAIL_SIZE).values())
