"""The review sheet, `review.csv`, and the page of images that goes with it. Both are for the reviewer alone."""

import time
from pathlib import Path
from typing import NamedTuple

from ittd.core.names import parse_cluster_id
from ittd.core.storage import write_text
from ittd.project import overview
from ittd.project.questions import store_questions
from ittd.project.sampling import draw_spot_checks, record_cluster_examples, sample_rows, select_typical
from ittd.project.sheet import CLASS_PREFIX, format_item_id, write_sheet
from ittd.project.table import Row, Table
from ittd.review.rendering import load_thumbnails, render_template

THUMBNAIL_SIZE = 112
TYPICAL_COUNT, BORDERLINE_COUNT, SPOT_CHECK_COUNT = 8, 4, 20
MAX_CARD_COUNT, MAX_LISTED_ERRORS = 500, 200


class ClassCard(NamedTuple):
    """A class on the page. `item` is its key in the sheet, and is empty for `unmatched`, which takes no answer."""

    item: str
    info: overview.ClassInfo
    typical: list[Row]
    borderline: list[Row]


def write_review_sheet(table: Table, output_directory: Path, predicted_count: int) -> str:
    """Write `review.csv` and `report.html`, and return a line for the console."""
    token = table.database.get_setting("token")
    cards = _create_cards(table, token)
    question_rows = table.get_item_rows([entry["item"] for entry in store_questions(table)])
    questions = {format_item_id("image", row.id, token): row for row in question_rows}
    check_rows = table.get_rows(draw_spot_checks(table, SPOT_CHECK_COUNT))
    checks = {format_item_id("check", row.id, token): row for row in check_rows}
    write_sheet(table, output_directory / "review.csv", _list_sheet_rows(table, token, cards, questions | checks))

    shown_rows = [*question_rows, *checks.values(), *(row for card in cards for row in card.typical + card.borderline)]
    cluster_count, unreadable_indices = sum(card.info.kind == "group" for card in cards), table.select_indices("")
    page = render_template(
        "sheet_page.html",
        now=time.strftime("%Y-%m-%d %H:%M"),
        notes=table.database.get_setting("notes", []),
        row_count=len(table.layout),
        predicted_count=predicted_count,
        pending_count=table.count_stale_rows(),
        class_count=len(cards),
        cluster_count=cluster_count,
        cards=cards[:MAX_CARD_COUNT],
        questions=questions,
        checks=checks,
        unreadable_rows=list(table.get_rows(unreadable_indices[:MAX_LISTED_ERRORS])),
        unreadable_count=len(unreadable_indices),
        thumbnails=load_thumbnails(table, [row.id for row in shown_rows], THUMBNAIL_SIZE),
        thumbnail_size=THUMBNAIL_SIZE,
    )
    write_text(page_path := output_directory / "report.html", page)
    return f"{cluster_count} cluster(s) without a name and {len(questions)} images to label. Open {page_path}"


def _create_cards(table: Table, token: str) -> list[ClassCard]:
    """Create a card for each class, and record the typical images of each cluster for the sheet's answers."""
    members, cluster_examples = table.get_members(), {}
    cards: list[ClassCard] = []
    for info in overview.list_classes(table):
        ranked_ids = sample_rows(table, members[info.name])[0] if info.size else []
        item = "" if info.kind == "unmatched" else CLASS_PREFIX + info.name
        if (cluster := parse_cluster_id(info.name)) is not None:
            item, cluster_examples[cluster] = format_item_id("class", cluster, token), select_typical(ranked_ids)
        shown_ids = ranked_ids if len(cards) < MAX_CARD_COUNT else []
        typical, borderline = shown_ids[:TYPICAL_COUNT], shown_ids[TYPICAL_COUNT:][-BORDERLINE_COUNT:]
        cards.append(ClassCard(item, info, table.get_item_rows(typical), table.get_item_rows(borderline)))
    record_cluster_examples(table, cluster_examples)
    return cards


def _list_sheet_rows(
    table: Table, token: str, cards: list[ClassCard], image_rows: dict[str, Row]
) -> list[tuple[str, str, str]]:
    """List unnamed clusters, clusters that have an answer, images and then classes, each as item, about and current."""
    state, current_clusters = table.log.state, {parse_cluster_id(card.info.name) for card in cards}
    clusters: list[tuple[str, str, str]] = []
    classes: list[tuple[str, str, str]] = []
    for item, info, *_ in cards:
        if item:
            (clusters if info.kind == "group" else classes).append((item, f"{info.size} images", info.name))
    for cluster in state.clusters:
        if cluster not in current_clusters:
            name = state.get_cluster_name(cluster) or "(dismissed)"
            clusters.append((format_item_id("class", cluster, token), f"the cluster that was new_{cluster}", name))
    return [*clusters, *((item, row.path, row.name) for item, row in image_rows.items()), *classes]
