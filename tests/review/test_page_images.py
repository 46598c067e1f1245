"""The image grid and the viewer, in a browser."""

import re

import pytest
from browser import enter_name, get_card, get_labels, get_tile_paths, poll_status, press_keys, wait_until_idle
from playwright.sync_api import expect


def test_the_grid_filters_pages_relabels_and_confirms(open_tab, project):
    tab = open_tab("images")
    press_keys(tab, "j")
    expect(tab.locator(".action-bar")).to_contain_text("97–192")
    assert get_tile_paths(tab) == [row.path for row in project.rows(order="doubtful").rows][96:192]
    tab.get_by_label("Class").select_option(index=3)
    tab.get_by_label("Folder").select_option(label="day 2 (100)")
    paths = [row.path for row in project.rows("class 2", folder="day 2", order="doubtful").rows]
    expect(tab.locator(".tile")).to_have_count(len(paths))
    tab.locator(".tile-button").nth(0).click()
    tab.locator(".tile-button").nth(1).click(modifiers=["Shift"])
    press_keys(tab, "Shift+ArrowRight")
    enter_name(tab, "class 3")
    assert get_labels(project) == dict.fromkeys(paths[:3], "class 3")
    assert get_tile_paths(tab) == paths
    tab.locator(".tile-button").last.click()
    last_name = project.row(paths[-1]).name
    press_keys(tab, "y")
    assert get_labels(project)[paths[-1]] == last_name
    tab.get_by_label("Highest score").press_sequentially("0")
    press_keys(tab, "Enter")
    expect(tab.get_by_text("No image matches")).to_be_visible()


def test_confirming_the_rest_is_one_answer_about_the_visible_images(open_tab, project):
    tab = open_tab("images?order=arrival")
    expect(tab.locator(".tile").last).not_to_be_in_viewport()
    press_keys(tab, "a")
    paths = get_tile_paths(tab, ".tile-button[aria-pressed=true]")
    assert 5 < len(paths) < 48
    expected = {path: name for path in paths if (name := project.row(path).name).startswith("class")}
    press_keys(tab, "y")
    assert (get_labels(project), len(project.history())) == (expected, 1)


def test_a_selection_does_not_overwrite_a_label_from_elsewhere(open_tab, project):
    tab = open_tab("images?search=30_1")
    tab.get_by_title("day 2/30_1.png").click()
    project.label("day 2/30_1.png", "lynx")
    poll_status(tab)
    expect(tab.locator("#totals")).to_contain_text("1 labelled")
    press_keys(tab, "x")
    expect(tab.locator("#toast .error")).to_contain_text("Nothing was saved")
    expect(tab.locator(".caption")).to_contain_text("lynx")
    assert get_labels(project) == {"day 2/30_1.png": "lynx"}


def test_menus_and_captions_follow_a_rename(open_tab, project):
    tab = open_tab("images?search=_0.png")
    project.rename("class 0", "fox")
    poll_status(tab)
    expect(tab.locator("main")).not_to_contain_text("class 0")
    expect(tab.get_by_label("Class")).to_contain_text("fox")


def test_files_are_found_by_name_and_by_similarity(open_tab):
    tab = open_tab("images")
    press_keys(tab, "/")
    tab.keyboard.insert_text("39_3.PNG")
    expect(tab.locator(".tile")).to_have_count(1)
    tab.locator(".tile-button").focus()
    press_keys(tab, "z")
    tab.get_by_role("button", name="Show similar").click()
    expect(tab.get_by_text("Similar to the first image")).to_be_visible()
    paths = get_tile_paths(tab)
    assert paths[0] == "day 2/39_3.png"
    assert [path[-6:] for path in paths[1:6]] == ["_3.png"] * 5


def test_back_restores_the_page_and_the_scroll_position(open_tab):
    tab = open_tab("images")
    press_keys(tab, "j")
    expect(tab.locator(".action-bar")).to_contain_text("97–192")
    paths = get_tile_paths(tab)
    tab.evaluate("scrollTo(0, 500)")
    press_keys(tab, "h")
    tab.evaluate("history.back()")
    expect(tab.locator(".tile")).to_have_count(96)
    assert (get_tile_paths(tab), tab.evaluate("scrollY")) == (paths, 500)


def test_names_and_paths_stay_text_and_their_images_load(open_tab, project):
    tab, name = open_tab("images?day=2026-05-01&order=arrival"), '<img src=x onerror=alert(1)> 50% #1 & "ü"'
    assert sorted(get_tile_paths(tab)) == sorted(row.path for row in project.rows(folder="odd & <b>").rows)
    for image in tab.locator(".tile img").all():
        expect(image).not_to_have_js_property("naturalWidth", 0)
    press_keys(tab, "a")
    enter_name(tab, name)
    press_keys(tab, "h", "c")
    get_card(tab, name).get_by_role("link").first.click()
    expect(tab.get_by_label("Class")).to_have_value(re.compile(re.escape(name)))
    press_keys(tab, "i")
    expect(tab.get_by_label("Class")).to_have_value("All")
    tab.get_by_label("Folder").select_option(index=1)  # its name is not UTF-8
    expect(tab.locator(".tile")).to_have_count(1)
    tab.reload()
    wait_until_idle(tab)


def test_the_viewer_shows_the_box_zooms_to_the_click_and_pans(open_tab):
    tab = open_tab("images?folder=day+1&order=arrival")
    tab.get_by_title("day 1/00_0.png").focus()
    press_keys(tab, "z")
    expect(tab.locator(".viewer")).to_contain_text("day 1/00_0.png")
    expect(tab.locator(".canvas")).to_have_attribute("style", re.compile("--ratio"))
    fitted, box = (tab.locator(selector).bounding_box() for selector in (".canvas", ".box"))
    assert box["width"] == pytest.approx(fitted["width"] / 2, abs=1)
    assert box["y"] == pytest.approx(fitted["y"] + fitted["height"] / 4, abs=1)

    x, y = round(fitted["x"] + 0.6 * fitted["width"]), round(fitted["y"] + 0.8 * fitted["height"])
    tab.mouse.click(x, y)
    zoomed = tab.locator(".canvas").bounding_box()
    assert zoomed["width"] > 2 * fitted["width"]
    assert ((x - zoomed["x"]) / zoomed["width"], (y - zoomed["y"]) / zoomed["height"]) == pytest.approx(
        (0.6, 0.8), abs=0.01
    )
    tab.mouse.down()
    tab.mouse.move(x + 60, y + 40, steps=3)
    tab.mouse.up()
    panned = tab.locator(".canvas").bounding_box()
    assert (panned["x"] - zoomed["x"], panned["y"] - zoomed["y"]) == pytest.approx((60, 40), abs=2)

    press_keys(tab, "l")
    expect(tab.locator(".canvas img")).to_have_css("filter", "brightness(3)")
    press_keys(tab, "ArrowRight", "Escape")
    expect(tab.get_by_title("day 1/00_0.png")).to_be_focused()
