"""A project without a checkpoint, in which no image has a name at first."""

from pathlib import Path

import numpy as np
import pytest
from browser import enter_name, get_card, get_labels, get_question_path, press_keys
from playwright.sync_api import expect

from ittd import Project

CLASS_COUNT, IMAGE_COUNT = 3, 30


@pytest.fixture
def project_directory():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(CLASS_COUNT, 32))[np.arange(IMAGE_COUNT) % CLASS_COUNT]
    with Project.create(directory := Path("state").resolve()) as project:
        project.add_samples((features + 0.3 * rng.normal(size=features.shape)).astype(np.float32))
    return directory


def test_the_first_question_asks_for_a_name(open_tab, project):
    tab = open_tab()
    expect(tab.get_by_text("No class has a name yet")).to_be_visible()
    path = get_question_path(tab)
    enter_name(tab, "fox")
    assert get_labels(project) == {path: "fox"}
    expect(tab.locator(".choices")).to_contain_text("fox")


def test_unmatched_images_can_be_labelled_but_not_confirmed_or_renamed(open_tab, project):
    tab = open_tab("classes")
    expect(get_card(tab, "unmatched").get_by_role("button")).to_have_count(0)
    get_card(tab, "unmatched").get_by_role("link").first.click()
    tab.locator(".tile-button").first.click()
    press_keys(tab, "y", "p")
    assert project.history() == []
    press_keys(tab, "n")
    expect(tab.get_by_role("dialog").get_by_role("option")).to_have_count(0)


def test_a_spot_check_is_predicted_without_its_own_label(project):
    (row,) = project.spot_check(1)
    project.label(row.id, "fox", spot_check=True)
    fox_share = project.rows("fox").total / IMAGE_COUNT
    accuracy = project.status().accuracy
    # No other label can predict the check, so nothing is known about the images that it has named.
    assert (accuracy.low, accuracy.high) == pytest.approx((1 / IMAGE_COUNT, fox_share))
    assert accuracy.unnamed == pytest.approx(1 - fox_share)
    assert accuracy.estimate < fox_share
