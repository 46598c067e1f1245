"""Exports as single temporary files, which the browser then fetches."""

import os
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from ittd.core.types import InputError
from ittd.project.exports import FORMATS
from ittd.project.project import Project
from ittd.review.sheet_page import write_review_sheet
from ittd.review.summary_report import write_summary_report

DOWNLOAD_FORMATS = list(dict.fromkeys(["report", *FORMATS, "sheet"]))
FILE_NAMES = {
    "report": "report.html",
    "csv": "labels.csv",
    "xlsx": "labels.xlsx",
    "folders": "classes",
    "onnx": "model.onnx",
    "sheet": "review",
}


class Download(NamedTuple):
    id: str
    name: str
    note: str


class DownloadStore:
    """Writes exports under `temporary_directory`. `pending_paths` holds each by its id, alone in a directory."""

    def __init__(self, project_directory: Path, temporary_directory: Path) -> None:
        self._project_directory, self._temporary_directory = project_directory, temporary_directory
        self.pending_paths: dict[str, Path] = {}

    def prepare_download(self, format: str, include_private: bool) -> Download:
        """Write an export. One that consists of several files becomes a ZIP archive."""
        if format not in DOWNLOAD_FORMATS:
            raise InputError(f"There is no format {format!r}. Choose one of {', '.join(DOWNLOAD_FORMATS)}.")
        with tempfile.TemporaryDirectory(dir=self._temporary_directory) as output_directory:
            output_path = Path(output_directory, FILE_NAMES.get(format, f"{format}.json"))
            with Project(self._project_directory) as project:  # a second instance, whose lock does not block the page
                note = _write_export(project, output_path, format, include_private)
            directory = Path(tempfile.mkdtemp(dir=self._temporary_directory))
            if output_path.is_file() and list(output_path.parent.iterdir()) == [output_path]:
                path = output_path.replace(directory / output_path.name)
            else:
                _write_archive(output_path.parent, path := directory / f"{output_path.stem}.zip")
        self.pending_paths[directory.name] = path
        return Download(directory.name, path.name, note.replace(f"{output_directory}{os.sep}", ""))


def _write_export(project: Project, path: Path, format: str, include_private: bool) -> str:
    if format not in ("report", "sheet"):
        return project.export(path, format, format == "folders" and os.name == "posix", include_private)
    with project.table() as table:
        if format == "report":
            return write_summary_report(table, path, include_private)
        return write_review_sheet(table, path, predicted_count=0)


def _write_archive(directory: Path, archive_path: Path) -> None:
    """Archive `directory`, following symbolic links. Nothing is compressed, because images already are."""
    with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, str(path.relative_to(directory)).encode(errors="backslashreplace").decode())
