"""The class cards, the history and the exports, in a browser."""

import csv
import shutil
from pathlib import Path

from browser import (
    click_in_dialog,
    double_click_slowly,
    enter_name,
    focus_card,
    get_card,
    get_tile_paths,
    poll_status,
    press_keys,
    wait_until_idle,
)
from helpers import run_command, write_image
from playwright.sync_api import expect


def get_class_info(project, name):
    return next(info for info in project.classes() if info.name == name)


def test_classes_are_named_renamed_merged_and_split(open_tab, project):
    cluster, tab = project.row("day 2/39_6.png").name, open_tab("classes")
    expect(get_card(tab, cluster).locator("img")).to_have_count(4)
    expect(get_card(tab, "class 1")).to_contain_text("Near")
    for old_name, name, key in ((cluster, "lynx", "n"), ("class 0", "fox", "n"), ("class 1", "class 2", "m")):
        focus_card(tab, old_name)
        enter_name(tab, name, key)
        expect(get_card(tab, old_name)).to_have_count(0)
        expect(get_card(tab, name)).to_have_count(1)
    assert [project.row(f"day 2/39_{label}.png").name for label in (6, 0, 1)] == ["lynx", "fox", "class 2"]
    get_card(tab, "class 2").get_by_role("button", name="Split").click()
    click_in_dialog(tab, "Split")
    expect(tab.locator("#toast")).to_contain_text("from class 2")
    split_cluster = project.history()[0].text.split()[1]
    assert project.row("day 2/39_1.png").name != project.row("day 2/39_2.png").name
    expect(get_card(tab, split_cluster)).to_be_visible()


def test_ignoring_a_class_states_its_size_and_can_be_reversed(open_tab, project):
    tab, size = open_tab("classes"), project.rows("class 3").total
    double_click_slowly(tab, get_card(tab, "class 3").get_by_role("button", name="Ignore"))
    expect(tab.get_by_role("dialog")).to_contain_text(f"This affects {size} images")
    assert project.history() == []
    click_in_dialog(tab, "Ignore")
    assert (project.row("day 2/39_3.png").name, len(project.history())) == ("", 1)
    get_card(tab, "class 3").get_by_role("button", name="Bring back").click()
    expect(get_card(tab, "class 3").get_by_role("button", name="Rename")).to_be_visible()
    assert project.rows("class 3").total == size


def test_the_kind_and_the_privacy_of_a_class_are_set(open_tab, project):
    tab = open_tab("classes")
    focus_card(tab, "class 0")
    press_keys(tab, "k")
    tab.get_by_role("dialog").get_by_role("combobox").select_option("People")
    expect(tab.get_by_role("checkbox")).to_be_checked()
    click_in_dialog(tab, "Save")
    expect(get_card(tab, "class 0")).to_contain_text("private")
    get_card(tab, "class 0").get_by_role("button", name="Kind").click()
    tab.get_by_role("checkbox").uncheck()
    click_in_dialog(tab, "Save")
    info = get_class_info(project, "class 0")
    assert (info.class_kind, info.is_private) == ("human", False)


def test_back_restores_the_search_the_order_and_the_scroll_position(open_tab):
    tab = open_tab("classes", viewport={"width": 400, "height": 400})
    tab.get_by_label("Order").select_option("A to Z")
    tab.get_by_label("Find a class").fill("CLASS")
    expect(tab.get_by_role("article")).to_have_count(4)
    focus_card(tab, "class 3")
    scroll_position = tab.evaluate("scrollY")
    tab.keyboard.press("Enter")
    expect(tab.locator(".tiles")).to_be_visible()
    tab.evaluate("history.back()")
    expect(tab.get_by_label("Find a class")).to_have_value("CLASS")
    expect(tab.get_by_label("Order")).to_have_value("A to Z")
    assert tab.evaluate("scrollY") == scroll_position > 100


def test_open_tabs_follow_a_predict_and_badges_link_to_the_new_images(open_tab, template):
    grid_tab, tab = open_tab("images?name=class+2"), open_tab("classes")
    tab.get_by_role("button", name="Mark as seen").click()
    expect(tab.locator(".news")).to_contain_text("nothing new")
    shutil.copytree(template[0] / "inbox", "inbox")
    for seed in range(700, 712):
        write_image(Path(f"inbox/day 3/{seed}.png"), 2, seed)
    shutil.copy("inbox/day 2/39_2.png", "inbox/day 2/copy.png")
    run_command(*template[1], "--data.root=inbox", "--trainer.logger=false")
    poll_status(tab)
    expect(tab.locator(".news")).to_contain_text("12 new images")
    expect(tab.locator(".news")).to_contain_text("1 not readable")
    badge = get_card(tab, "class 2").locator("a.badge")
    new_count = int(badge.inner_text())
    badge.click()
    expect(tab.locator(".tile")).to_have_count(new_count)
    assert all(path.startswith("day 3/") for path in get_tile_paths(tab))
    poll_status(grid_tab)
    expect(grid_tab.get_by_label("Folder")).to_contain_text("day 3 (12)")
    grid_tab.get_by_role("button", name="Refresh the list").click()
    expect(grid_tab.locator(".tile-button[title^='day 3']")).to_have_count(new_count)
    expect(grid_tab.locator(".action-bar")).to_contain_text(", and 1 duplicate")


def test_a_double_click_in_the_history_undoes_one_answer_and_an_export_shows_it(open_tab, project):
    tab = open_tab("history")
    expect(tab.get_by_text("No answers yet")).to_be_visible()
    project.rename("class 0", "fox")
    project.rename("class 1", "hare")
    poll_status(tab)
    double_click_slowly(tab, tab.locator("li", has_text="to hare").get_by_role("button", name="Undo"))
    expect(tab.locator("li.undone")).to_contain_text("to hare")
    assert len(project.history()) == 3
    press_keys(tab, "e")
    with tab.expect_download() as download:
        get_card(tab, "Table, CSV").get_by_role("button").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        names = {row["name"] for row in csv.DictReader(file)}
    assert {"fox", "class 1"} <= names and "hare" not in names


def test_an_answer_that_was_undone_elsewhere_is_not_undone_twice(open_tab, project):
    tab = open_tab()
    press_keys(tab, "x", "x")
    project.undo()
    press_keys(tab, "u")
    assert project.status().answers == 1
    press_keys(tab, "u")
    wait_until_idle(tab)
    assert project.status().answers == 0
