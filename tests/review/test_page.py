"""Behaviour that all views share, and the demo project, in a browser."""

import re
from pathlib import Path

from browser import (
    PHONE_VIEWPORT,
    VIEW_KEYS,
    get_card,
    get_question_path,
    intercept_requests,
    press_keys,
    restore_requests,
)
from playwright.sync_api import expect

from ittd import Project
from ittd.cli.demo_project import create_demo_project


def test_a_lost_connection_is_shown_and_nothing_appears_saved(open_tab, project):
    tab = open_tab()
    path = get_question_path(tab)
    intercept_requests(tab, "", "fail")
    press_keys(tab, "x")
    expect(tab.locator("#offline")).to_contain_text("does not answer")
    assert (get_question_path(tab), project.history()) == (path, [])
    press_keys(tab, "c")
    restore_requests(tab)
    tab.get_by_role("button", name="Try again").click()
    expect(get_card(tab, "class 0")).to_be_visible()
    expect(tab.locator("#offline")).to_be_hidden()
    tab.get_by_role("link", name="1 not readable").click()
    expect(tab.locator(".caption")).to_contain_text(project.row("broken.jpg").error)


def test_every_view_fits_a_phone_and_the_theme_switches(open_tab, project):
    project.rename("class 0", "long" * 50)
    tab = open_tab(viewport=PHONE_VIEWPORT)
    for key in VIEW_KEYS:
        press_keys(tab, key)
        assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"], key

    def get_brightness():
        return int(re.search(r"\d+", tab.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert get_brightness() > 200
    press_keys(tab, "t")
    assert get_brightness() < 50


def test_the_demo_project_has_a_cluster_to_discover():
    with Project(create_demo_project(Path("demo"))) as project:
        assert any(info.kind == "group" for info in project.classes())
        (question,) = project.questions(1)
        assert project.picture(question.row.id)
        project.label(question.row.id, "rose")
    with Project(create_demo_project(Path("demo"))) as project:
        assert len(project.history()) == 1
