"""An answer changes what the person meant and nothing else, and the table depends only on the standing answers."""

import random
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import create_embedding_arrays

from ittd import InputError, Project
from ittd.project import table as table_module
from ittd.project.answer_writer import ConflictError

ARRAYS = create_embedding_arrays(per_class=60)
FEATURES, LABELS = ARRAYS["test_features"], ARRAYS["test_labels"]
# Class 8 has 7 samples that lie so close to class 6 that the stream puts both into one cluster.
RARE_OFFSET = 0.7 * np.random.default_rng(1).standard_normal(FEATURES.shape[1])
RARE_FEATURES = FEATURES[LABELS == 6].mean(0) + RARE_OFFSET + 0.3 * np.random.default_rng(2).standard_normal((7, 32))
ALL_FEATURES, ALL_LABELS = np.concatenate([FEATURES, RARE_FEATURES]).astype("f4"), np.append(LABELS, [8] * 7)


@pytest.fixture(scope="module")
def template(tmp_path_factory, feature_checkpoint):
    with Project.create(directory := tmp_path_factory.mktemp("template"), feature_checkpoint) as project:
        assert project.add_samples(ALL_FEATURES) == list(range(1, len(ALL_LABELS) + 1))
    return directory


@pytest.fixture
def project(template):
    with Project(shutil.copytree(template, "state")) as opened:
        yield opened


def get_ids(label):
    return (np.flatnonzero(label == ALL_LABELS) + 1).tolist()


def get_names(project, label):
    return Counter(row.name for row in project.rows_of(get_ids(label)))


def get_majority_name(project, label):
    return get_names(project, label).most_common(1)[0][0]


def test_labelling_an_outlier_of_a_cluster_moves_only_its_neighbours(project):
    cluster = get_majority_name(project, 6)
    assert get_majority_name(project, 8) == cluster
    project.label(get_ids(8)[0], "squirrel")
    assert get_names(project, 6)[cluster] >= 54


def test_relabelling_a_part_of_a_named_cluster_leaves_the_rest(project):
    project.rename(get_majority_name(project, 6), "human")
    project.label(get_ids(6)[0], "human")
    project.label(get_ids(8), "vehicle")
    assert get_names(project, 6)["human"] >= 54


def test_ignoring_an_image_affects_only_that_image(project):
    before = project.rows().rows
    project.label(get_ids(6)[0], "ignore")
    changed = [row for row, old in zip(project.rows().rows, before, strict=True) if row != old]
    assert [(row.id, row.name, row.source) for row in changed] == [(get_ids(6)[0], "", "person")]


def test_undoing_a_wrong_name_keeps_a_later_label_of_that_name(project):
    cattle = get_majority_name(project, 5)
    mistake = project.rename(cattle, "elk")
    project.label(get_ids(7)[0], "elk")
    project.undo(mistake.answer)
    assert (get_names(project, 5)[cattle] >= 54, project.row(get_ids(7)[0]).name) == (True, "elk")


def test_two_splits_in_one_review_give_two_parts_each(project):
    project.rename(get_majority_name(project, 5), "deer")
    project.rename(get_majority_name(project, 7), "deer")
    project.rename("class 0", "class 1")
    with project.batch():
        project.split("deer")
        project.split("class 1")
    names = [get_majority_name(project, label) for label in (5, 7, 0, 1)]
    assert (len(set(names)), {"deer", "class 1"} < set(names)) == (4, True)


@pytest.mark.parametrize("action", ["merge", "confirm"])
def test_a_dismissed_cluster_is_gone_even_if_it_was_merged_or_confirmed(project, action):
    cluster, other = get_majority_name(project, 5), get_majority_name(project, 7)
    project.rename(other, cluster) if action == "merge" else project.label(get_ids(5)[0], cluster)
    project.dismiss(cluster)
    project.add_samples(ALL_FEATURES[ALL_LABELS == 5] + 0.05)
    names = {info.name for info in project.classes()}
    assert (cluster in names, other in names) == (False, action == "confirm")
    project.restore(cluster)
    assert get_majority_name(project, 5) == cluster


@pytest.mark.parametrize("name", ["new 8", "New  8", "unmatched", "?", "a\nb", "new_999"])
def test_a_reserved_name_is_refused_and_nothing_is_stored(project, name):
    with pytest.raises(InputError):
        project.label(1, name)
    assert project.history() == []


def choose_answers(project, rng):
    """Return answers of every kind, about distinct images and classes, so that none replaces another."""
    ids, (first, second, third) = rng.sample(range(1, 300), 12), (get_majority_name(project, c) for c in (5, 6, 7))
    answers = [("label", (item, rng.choice(["lynx", "owl", "class 4", "ignore"])), {}) for item in ids[:10]]
    return [
        *answers,
        ("skip", (ids[10],), {}),
        ("rename", (first, "lynx"), {"examples": get_ids(5)[:16]}),
        ("ignore", (second,), {"examples": get_ids(6)[:16]}),
        ("rename", ("class 0", "Reh"), {}),
        ("rename", ("class 1", "class 2"), {}),
        ("set_class_kind", ("class 3", "human"), {}),
        ("split", ("class 3", [ids[11]]), {}),
        ("rename", (third, "bear"), {"examples": get_ids(7)[:16]}),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_the_standing_answers_gives_the_same_table(template, seed):
    rng, tables = random.Random(seed), []
    for index in range(2):
        with Project(shutil.copytree(template, f"state {index}")) as project:
            answers = choose_answers(project, random.Random(seed))
            rng.shuffle(answers)
            for method, arguments, options in answers:
                mistake = project.label(rng.randrange(1, 300), "mistake")
                try:
                    getattr(project, method)(*arguments, **options)
                finally:
                    project.undo(mistake.answer)
                project.questions(rng.randrange(3))
            tables.append(project.rows().rows)
    assert tables[0] == tables[1]


@pytest.mark.parametrize("seed", range(2))
def test_undoing_every_answer_leaves_no_trace_even_after_further_days(template, project, seed):
    rng, first_table = random.Random(seed), project.rows().rows
    with Project(shutil.copytree(template, "unanswered")) as unanswered:
        for day in range(2):
            changes = [project.dismiss(get_majority_name(project, 7)), project.split("class 4")]
            project.undo(changes.pop(0).answer)
            changes += [
                getattr(project, name)(*args, **options) for name, args, options in choose_answers(project, rng)
            ]
            for each in (project, unanswered) if day else ():
                each.add_samples(ALL_FEATURES[::2] + 0.2 * np.random.default_rng(seed).standard_normal((244, 32)))
            assert project.rows().rows != unanswered.rows().rows
            for change in rng.sample(changes, len(changes)):
                project.undo(change.answer)
            assert project.rows().rows == (unanswered.rows().rows if day else first_table)


def test_a_cold_start_finds_the_classes_through_its_questions():
    with Project.create("cold") as project:
        assert (project.rows().rows, project.questions(1), project.status().rows) == ([], [], 0)
        ids = project.add_samples(FEATURES)
        assert {row.name for row in project.rows().rows} == {"unmatched"}
        for _ in range(16):
            item = project.questions(1)[0].row.id
            project.label(item, f"class {LABELS[ids.index(item)]}")
        names = [row.name for row in project.rows_of(ids)]
        assert np.mean(np.array(names) == ARRAYS["class_names"][LABELS]) > 0.9
        with pytest.raises(InputError, match="32 dimensions"):
            project.add_samples(FEATURES[:, :8])
    with pytest.raises(InputError, match="already holds a project"):
        Project.create("cold")


@pytest.mark.parametrize("source", [FEATURES[0], FEATURES * np.nan, [["a"]], FEATURES[:, :8], "missing"])
def test_bad_samples_are_refused(project, source):
    with pytest.raises(InputError):
        project.add_samples(source)
    assert project.status().rows == len(ALL_LABELS)


def test_a_batch_is_one_atomic_answer(project):
    with pytest.raises(InputError, match="not a name"), project.batch():
        project.label(1, "fox")
        project.label(2, "?")
    assert (project.history(), project.row(1).source) == ([], "model")
    with project.batch("Confirmed 2 images"):
        project.label(1, "fox")
        change = project.label(2, "owl")
    assert [entry.text for entry in project.history()] == [change.text] == ["Confirmed 2 images"]
    project.undo()
    assert project.rows(source="person").total == 0


def test_an_answer_to_an_outdated_view_is_refused(project):
    cluster, version = get_majority_name(project, 5), project.version
    with Project("state") as other:
        other.label(1, "fox")
        other.rename(cluster, "deer")
    with pytest.raises(ConflictError, match="as fox"):
        project.label(1, "owl", expected_version=version)
    with pytest.raises(ConflictError, match="deer"):
        project.rename(cluster, "elk", expected_version=version)
    project.label(2, "fox", expected_version=version)
    project.label([1, 2, 3], "owl", overwrite=False)
    assert [row.name for row in project.rows_of([1, 2, 3])] == ["fox", "fox", "owl"]


def test_a_class_stays_private_under_any_name_and_an_ignored_one_comes_back(project):
    def describe_class(name):
        return next((info.kind, info.class_kind, info.is_private) for info in project.classes() if info.name == name)

    project.rename(get_majority_name(project, 5), "Person")
    project.rename("person", "Mensch")
    project.ignore("Mensch")
    assert (describe_class("Mensch"), get_majority_name(project, 5)) == (("ignored", "human", True), "")
    project.restore("Mensch")
    project.rename("Mensch", "class 0")
    assert (describe_class("class 0"), get_majority_name(project, 5)) == (("trained", "other", True), "class 0")
    project.set_class_kind("class 0", is_private=False)
    project.set_class_kind("class 1", "vehicle")
    assert [describe_class(f"class {index}")[1:] for index in (0, 1)] == [("other", False), ("vehicle", True)]


def test_a_change_reports_the_rows_that_it_moved(project):
    cluster = get_majority_name(project, 5)
    change = project.rename(cluster, "deer")
    project.rename("deer", "elk")
    project.close()
    assert change.moves[0][:2] == (cluster, "deer")
    assert change.moves[0][2] >= 54


def test_similar_images_and_new_images_are_found(project):
    assert {row.id for row in project.find_similar(get_ids(3)[0], 20)} < set(get_ids(3)[1:])
    project.mark_reviewed()
    ids = project.add_samples(FEATURES[:5] + 0.1)
    assert project.ids(is_new=True) == ids


def test_a_large_table_counts_its_stale_rows_and_shows_new_names_at_once(project, monkeypatch):
    project.refresh()
    monkeypatch.setattr(table_module, "FULL_REFRESH_LIMIT", 0)
    project.rename("class 0", "Reh")
    status = project.status()
    assert (status.pending, {info.name: info.size for info in status.classes}["Reh"] >= 54) == (status.rows, True)
    project.export("table.csv")
    assert Project("state").status().pending == 0
