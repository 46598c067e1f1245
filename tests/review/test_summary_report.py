"""The report to send on, and the reviewer's own page."""

import base64
import re
from pathlib import Path

from bs4 import BeautifulSoup
from helpers import run_command, run_failing_command

from ittd.review.sheet_page import write_review_sheet
from ittd.review.summary_report import THUMBNAIL_SIZE


def export_report(*flags):
    run_command("export", "state", "report.html", "--format=report", *flags)
    return BeautifulSoup(Path("report.html").read_text(encoding="utf-8"), "html.parser")


def get_embedded_images(page):
    return {base64.b64decode(image["src"].partition(",")[2]) for image in page.find_all("img")}


def test_only_labelled_images_of_public_classes_are_embedded(project):
    assert get_embedded_images(export_report()) == set()
    ids = {label: project.row(f"day 2/39_{label}.png").id for label in (0, 1, 2, 3, 6)}
    for label, name in {0: "<b>fox</b>", 1: "Person", 2: "neighbour", 3: "hare", 6: "ignore"}.items():
        project.label(ids[label], name)
    project.set_class_kind("neighbour", is_private=True)
    project.ignore("hare")
    page = export_report()
    assert get_embedded_images(page) == {project.picture(ids[0], THUMBNAIL_SIZE)}
    assert page.h3.text == "<b>fox</b>"
    expected = {project.picture(ids[label], THUMBNAIL_SIZE) for label in (0, 1, 2)}
    assert get_embedded_images(export_report("--include_private")) == expected


def test_the_report_has_counts_and_accuracy_but_no_command_code_or_path(project):
    assert "accuracy is not known" in export_report().body.text
    for row in project.spot_check(10):
        project.label(row.id, "class 0", spot_check=True)
    page, status = export_report(), project.status()
    text = " ".join(page.body.text.split())
    assert page.h1.text == "state"
    assert f"{status.rows} images, dated 2026-05-01 to" in text
    assert f"between {status.accuracy.low:.0%} and {status.accuracy.high:.0%}" in text
    cells = [cell.text for cell in page.find("td", string="class 0").parent.find_all("td")]
    assert cells[1:4] == [str(project.rows("class 0").total), "10", f"{status.accuracy.class_counts['class 0'][0]:.0f}"]
    assert not re.search(r"ittd|new_\d|unmatched|\.png|\.jpg|class-\d", text)


def test_the_report_cannot_replace_the_database(project):
    assert "would replace" in run_failing_command("export", "state", "state/project.db", "--format=report")
    assert project.status().rows > 200


def test_the_page_of_the_review_sheet_starts_with_a_warning(project):
    with project.table() as table:
        write_review_sheet(table, Path("run"), 0)
    page = BeautifulSoup(Path("run/report.html").read_text(encoding="utf-8"), "html.parser")
    assert page.body.text.strip().startswith("This page is for the reviewer alone.")
