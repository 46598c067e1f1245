"""The questions to ask a person next, and images that resemble one."""

from typing import NamedTuple

import numpy as np

from ittd.core.names import UNMATCHED_NAME, parse_cluster_id
from ittd.core.types import Array, State
from ittd.labeler import Query, Samples
from ittd.project.table import Row, Table

LIKELY_COUNT, ALIKE_COUNT, STORED_QUESTION_COUNT = 5, 8, 50
CANDIDATE_COUNT = 128  # from outside the pool: this many uncertain rows, and this many in rotation
SEARCH_BLOCK_SIZE = 8192


class ImageQuestion(NamedTuple):
    row: Row
    reason: str
    gain: float  # the expected number of images that the answer corrects
    likely: list[tuple[str, float]]  # names and probabilities, the best first
    alike: list[Row]
    burst: list[Row]  # the other rows of its burst


def get_questions(table: Table, count: int) -> list[ImageQuestion]:
    entries = load_stored_questions(table)
    if entries is None or len(entries) < count:
        entries = _describe_queries(table, _select_queries(table, count))
    return _make_questions(table, entries[:count])


def get_item_question(table: Table, item: int) -> ImageQuestion:
    """Return the question about `item`, which must have a row."""
    entries = _describe_queries(table, [Query(item, "", 0)])
    return _make_questions(table, entries or [{"item": item, "reason": "", "gain": 0, "likely": [], "alike": []}])[0]


def store_questions(table: Table) -> list[State]:
    """Store the next questions, so that a sheet and the page's first screen need no labeler. Returns them."""
    if (entries := load_stored_questions(table)) is None:
        entries = _describe_queries(table, _select_queries(table, STORED_QUESTION_COUNT))
        table.database.set_cached_setting("questions", {"version": table.version, "entries": entries})
    return entries


def load_stored_questions(table: Table) -> list[State] | None:
    """Return the stored questions that are still open, or None if they are of an earlier version."""
    stored = table.database.get_setting("questions")
    if stored is None or tuple(stored["version"]) != table.version:
        return None
    present = table.layout["item"][table.find_indices([entry["item"] for entry in stored["entries"]])]
    open_items = set(present.tolist()) - table.log.state.skipped
    return [entry for entry in stored["entries"] if entry["item"] in open_items]


def find_similar_items(table: Table, item: int, count: int) -> list[int]:
    """Return the present items that are most similar to `item`, searching the whole project block by block."""
    if (classifier := table.classifier) is None or not len((query := classifier.source.load_samples([item])).ids):
        return []
    items, nearest = table.layout["item"][~table.is_duplicate], np.zeros(0, int)
    items = items[items != item]
    for start in range(0, len(items), SEARCH_BLOCK_SIZE):
        candidates = classifier.source.load_samples(np.concatenate([nearest, items[start : start + SEARCH_BLOCK_SIZE]]))
        if len(candidates.ids):
            (nearest,) = classifier.model.find_neighbors(query, candidates, count)
    return nearest.tolist()


def _select_queries(table: Table, count: int) -> list[Query]:
    if (classifier := table.classifier) is None or count < 1:
        return []
    state, pool_ids = table.log.state, classifier.source.pool.ids
    ignored_ids = {class_id for class_id, name in state.class_names.items() if state.get_attributes(name).is_ignored}
    ignored = (item for item, label in state.labels.items() if label.class_id in ignored_ids)
    absent = np.setdiff1d(pool_ids, table.layout["item"][table.find_indices(pool_ids)], assume_unique=True)
    excluded = {*state.skipped, *state.confirmed, *ignored, *absent.tolist()}
    candidates = _select_candidates(table) if len(classifier.source.encoded_items) > len(pool_ids) else None
    queries = classifier.model.select_queries(count, excluded, candidates)
    present = set(table.layout["item"][table.find_indices([query.id for query in queries])].tolist())
    return [query for query in queries if query.id in present]


def _select_candidates(table: Table) -> Samples:
    """Return samples beyond the pool: the least certain rows, and a slice that moves on with each answer or run."""
    assert table.sample_source is not None
    columns, items = table.columns, table.layout["item"][~table.is_duplicate]
    items = table.record.select_encoded(items[~columns.is_person[items]])
    if len(items) > 2 * CANDIDATE_COUNT:
        is_unmatched = columns.name[items] == columns.codes.get(UNMATCHED_NAME, -1)
        certainty: Array = np.where(is_unmatched, 1 - columns.score[items], columns.score[items])
        start = (table.generation + table.log.version) * CANDIDATE_COUNT
        rotating = items.take(np.arange(start, start + CANDIDATE_COUNT) % len(items))
        items = np.union1d(items[np.argpartition(certainty, CANDIDATE_COUNT)[:CANDIDATE_COUNT]], rotating)
    return table.sample_source.load_samples(items)


def _describe_queries(table: Table, queries: list[Query]) -> list[State]:
    """Return the queries as plain data, with their likely names and similar images."""
    if (classifier := table.classifier) is None:
        return []
    if not len((samples := classifier.source.load_samples([query.id for query in queries])).ids):
        return []
    rankings = classifier.model.rank_classes(samples, LIKELY_COUNT)
    # More neighbours than are shown, because the image's own burst and absent files are left out later.
    neighbors = classifier.model.find_neighbors(samples, None, 4 * ALIKE_COUNT)
    return [
        {"item": int(query.id), "reason": query.reason, "gain": float(query.gain), "alike": alike.tolist()}
        | {"likely": [(classifier.names[index], float(probability)) for index, probability in ranking]}
        for query, ranking, alike in zip(queries, rankings, neighbors, strict=True)
    ]


def _make_questions(table: Table, entries: list[State]) -> list[ImageQuestion]:
    query = "SELECT id, burst FROM items WHERE burst IS NOT NULL AND id IN IDS"
    burst_ids = table.database.execute_with_ids(query, [entry["item"] for entry in entries]).fetchall()
    bursts = {item: table.catalogue.get_burst_items(burst) for item, burst in burst_ids}
    item_lists = []
    for entry in entries:
        item, burst = entry["item"], bursts.get(entry["item"], [])
        indices = table.find_indices([other for other in entry["alike"] if other != item and other not in burst])
        alike = table.layout["item"][indices[:ALIKE_COUNT]].tolist()
        item_lists.append(([item], alike, [other for other in burst if other != item]))
    table.refresh_items([item for lists in item_lists for items in lists for item in items])
    questions = []
    for entry, lists in zip(entries, item_lists, strict=True):
        (row,), alike_rows, burst_rows = map(table.get_item_rows, lists)
        questions.append(
            ImageQuestion(row, entry["reason"], entry["gain"], _list_likely(table, entry, row), alike_rows, burst_rows)
        )
    return questions


def _list_likely(table: Table, entry: State, row: Row) -> list[tuple[str, float]]:
    """Return the labeler's ranking of the classes, headed by the row's own name if that is a class or a cluster."""
    likely = dict(entry["likely"])
    if row.source == "model" and (row.name in likely or parse_cluster_id(row.name) is not None):
        likely = {row.name: 0} | likely | {row.name: row.score or 0}
    is_ignored = {name: table.log.state.get_attributes(name).is_ignored for name in likely}
    return [(name, score) for name, score in likely.items() if not is_ignored[name]][:LIKELY_COUNT]
