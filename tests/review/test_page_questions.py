"""The questions, the name picker and the spot check, in a browser."""

import pytest
from browser import (
    PHONE_VIEWPORT,
    click_in_dialog,
    double_click_slowly,
    enter_name,
    get_labels,
    get_question_path,
    get_tile_paths,
    intercept_requests,
    poll_status,
    press_keys,
    restore_requests,
    wait_for_dialog_result,
    wait_until_idle,
)
from playwright.sync_api import expect

FIRST, SECOND, NEW_CLASS_IMAGE = "day 2/30_1.png", "day 2/31_1.png", "day 2/39_6.png"


def test_one_key_answers_and_undo_returns_to_the_same_image_after_a_reload(open_tab, project):
    tab = open_tab()
    choice = tab.locator(".choice", has_not_text="new_").first
    path, name = get_question_path(tab), choice.locator("bdi").inner_text()
    expect(tab.locator(".similar img")).to_have_count(8)
    press_keys(tab, choice.get_attribute("data-key"))
    assert get_labels(project) == {path: name}
    expect(tab.locator(".progress")).to_contain_text(f"{path} as {name}")
    skipped_path = get_question_path(tab)
    press_keys(tab, "d")
    assert len({path, skipped_path, get_question_path(tab)}) == 3
    tab.reload()
    wait_until_idle(tab)
    press_keys(tab, "u")
    assert get_question_path(tab) == skipped_path
    press_keys(tab, "u")
    assert (get_question_path(tab), get_labels(project)) == (path, {})


def test_undo_shows_the_answered_image_even_if_the_labeler_prefers_another(open_tab, project, fix_question):
    fix_question(FIRST)
    tab = open_tab()
    fix_question(SECOND)
    intercept_requests(tab, "label_images", "delay")
    tab.keyboard.press("x")
    tab.keyboard.press("u")
    restore_requests(tab)
    expect(tab.locator("#toast")).to_contain_text("Undid")
    wait_until_idle(tab)
    enter_name(tab, "lynx")
    assert get_labels(project) == {FIRST: "lynx"}


def test_a_double_click_or_a_held_key_answers_once(open_tab, project, fix_question):
    likely = [("class 1", 0.5)]  # equal choices keep the button under the pointer
    fix_question(FIRST, likely=likely)
    tab = open_tab()
    fix_question(SECOND, likely=likely)
    double_click_slowly(tab, tab.get_by_role("button", name="Ignore"))
    assert list(get_labels(project)) == [FIRST]
    fix_question(NEW_CLASS_IMAGE)
    for _ in range(2):
        tab.keyboard.down("x")
        wait_until_idle(tab)
    assert set(get_labels(project)) == {FIRST, SECOND}


def test_a_name_typed_while_an_answer_is_saved_goes_to_the_next_image(open_tab, project, fix_question):
    fix_question(FIRST, likely=[("class 1", 0.5)])
    tab = open_tab()
    fix_question(SECOND)
    intercept_requests(tab, "label_images", "delay")
    tab.keyboard.type("1nfox")
    expect(tab.locator(".progress")).not_to_contain_text("Labelled")
    restore_requests(tab)
    expect(tab.get_by_role("combobox")).to_have_value("fox")
    expect(tab.locator(".preview img")).to_have_attribute("alt", SECOND)
    tab.keyboard.press("Enter")
    wait_for_dialog_result(tab)
    assert get_labels(project) == {FIRST: "class 1", SECOND: "fox"}


def test_an_undo_elsewhere_does_not_replace_the_question(open_tab, project, fix_question):
    project.label(SECOND, "lynx")
    fix_question(FIRST, likely=[("lynx", 0.5), ("class 1", 0.4)])
    tab = open_tab()
    press_keys(tab, "z")
    fix_question(SECOND)
    project.undo()
    poll_status(tab)
    expect(tab.locator(".choices")).not_to_contain_text("lynx")
    expect(tab.locator(".similar")).not_to_contain_text("lynx")
    click_in_dialog(tab, "Close")
    press_keys(tab, "1", "2")
    assert get_labels(project) == {FIRST: "class 1"}


def test_a_second_answer_to_one_question_is_refused_until_the_first_has_been_seen(open_tab, project, fix_question):
    fix_question(FIRST)
    tab = open_tab()
    project.label(FIRST, "lynx")
    enter_name(tab, "fox")
    expect(tab.locator("#toast .error")).to_contain_text("Nothing was saved")
    expect(tab.locator(".repeated")).to_contain_text("A person labelled it lynx")
    assert get_labels(project) == {FIRST: "lynx"}
    enter_name(tab, "fox")
    assert get_labels(project) == {FIRST: "fox"}


def test_a_repeated_question_can_keep_its_label(open_tab, project, fix_question):
    project.label(FIRST, "lynx")
    fix_question(FIRST)
    press_keys(open_tab(), "y")
    assert (get_labels(project), len(project.history())) == ({FIRST: "lynx"}, 2)


def test_a_question_shows_its_time_in_a_clip(open_tab, project, fix_question):
    fix_question(FIRST, row=project.row(FIRST)._replace(path="clip.mp4", frame=2.5))
    expect(open_tab().locator("figcaption")).to_contain_text("at 2.5 s")


def test_choosing_a_cluster_names_it_in_one_answer(open_tab, project, fix_question):
    cluster = project.row(NEW_CLASS_IMAGE).name
    fix_question(NEW_CLASS_IMAGE, likely=[(cluster, 0.9)])
    tab = open_tab()
    tab.keyboard.type("1")
    expect(tab.locator(".affected")).to_contain_text(f"{project.rows(cluster).total} images")
    tab.keyboard.type("?\n")
    expect(tab.locator(".picker .warning")).to_contain_text("not a name")
    click_in_dialog(tab, "Cancel")
    assert project.history() == []
    enter_name(tab, "lynx", key="1")
    assert get_labels(project) == {NEW_CLASS_IMAGE: "lynx"}
    assert project.rows("lynx").total > 10
    press_keys(tab, "u")
    assert project.status().answers == 0


def test_a_cluster_that_was_named_elsewhere_is_not_named_again(open_tab, project, fix_question):
    cluster = project.row(NEW_CLASS_IMAGE).name
    fix_question(NEW_CLASS_IMAGE, likely=[(cluster, 0.9)])
    tab = open_tab()
    tab.keyboard.type("1fox")
    project.rename(cluster, "lynx")
    tab.keyboard.press("Enter")
    expect(tab.locator("#toast .error")).to_contain_text("Nothing was saved")
    assert len(project.history()) == 1


def test_bulk_selection_leaves_out_labelled_and_hidden_images(open_tab, project, fix_question):
    project.label(SECOND, "lynx")
    burst = project.rows(folder="day 1", limit=30).rows
    alike = [project.row(path) for path in (SECOND, "day 2/32_1.png")]
    fix_question(FIRST, burst=burst, alike=alike)
    tab = open_tab(viewport={"width": 1280, "height": 900})
    expect(tab.locator(".burst .tile").last).not_to_be_in_viewport()
    press_keys(tab, "a", "b")
    selected_burst = get_tile_paths(tab, ".burst [aria-pressed=true]")
    assert 2 <= len(selected_burst) < 10
    expect(tab.get_by_title(selected_burst[-1])).to_be_in_viewport(ratio=0.5)
    enter_name(tab, "fox")
    assert get_labels(project) == dict.fromkeys([FIRST, "day 2/32_1.png", *selected_burst], "fox") | {SECOND: "lynx"}


@pytest.mark.parametrize("name", ["cat", "lion"])
def test_enter_stores_exactly_the_typed_name(open_tab, project, fix_question, name):
    project.rename("class 0", "cattle")
    project.rename("class 1", "mountain lion")
    fix_question(FIRST)
    enter_name(open_tab(), name)
    assert get_labels(project) == {FIRST: name}


def test_a_typing_error_needs_a_choice(open_tab, project, fix_question):
    project.rename("class 0", "fox")
    fix_question(FIRST)
    tab = open_tab()
    tab.keyboard.type("nfxo\n")
    expect(tab.get_by_text("Did you mean fox?")).to_be_visible()
    press_keys(tab, "Enter")
    assert get_labels(project) == {}
    press_keys(tab, "ArrowDown", "Enter")
    wait_for_dialog_result(tab)
    assert get_labels(project) == {FIRST: "fox"}


def test_the_picker_counts_unlisted_names_and_closes_on_its_backdrop(open_tab, project):
    with project.batch("Labelled many classes"):
        for index, image in enumerate(project.ids(source="model", folder="day 1")[:99]):
            project.label(image, f"species {index}")
    tab = open_tab()
    press_keys(tab, "n")
    expect(tab.get_by_role("option")).to_have_count(100)
    expect(tab.get_by_role("dialog")).to_contain_text("3 more names")
    assert tab.locator("[closedby]").count() == 0
    tab.mouse.click(5, 300)
    wait_for_dialog_result(tab)


def test_a_phone_shows_the_result_of_an_answer_and_long_names_in_full(open_tab, project, fix_question):
    long_name = "siphonophore calycophoran sphaeronectes stem with a long suffix"
    project.rename("class 0", long_name)
    fix_question(FIRST, likely=[(long_name, 0.5), *((f"class {index}", 0.1) for index in (1, 2, 3))])
    tab = open_tab(viewport=PHONE_VIEWPORT)
    tab.get_by_role("button", name="Type a name").click()
    option = tab.get_by_role("option").first.locator("bdi")
    expect(option).to_be_in_viewport(ratio=1)
    assert option.bounding_box()["width"] > 200
    click_in_dialog(tab, "Cancel")
    tab.locator(".choice").last.click()
    expect(tab.locator(".latest")).to_be_in_viewport(ratio=1)


def test_the_page_reports_when_answers_change_little(open_tab, fix_question):
    fix_question(FIRST, gain=0.5)
    tab = open_tab()
    intercept_requests(tab, "label_images", "reply", {"answer": 1, "text": "Labelled"})
    intercept_requests(tab, "count_moves", "reply", [["a", "b", 40]])
    press_keys(tab, "x")
    expect(tab.locator(".progress")).to_contain_text("About 40 images changed: 40 a → b")
    intercept_requests(tab, "count_moves", "reply", [])
    press_keys(tab, *"x" * 7)
    expect(tab.locator(".converged")).to_have_count(0)
    press_keys(tab, "x")
    expect(tab.locator(".converged")).to_contain_text("change little")


def test_a_round_of_spot_checks_estimates_the_accuracy(open_tab, project):
    tab = open_tab("check")
    expect(tab.get_by_text("not known yet")).to_be_visible()
    for _ in range(20):
        path = get_question_path(tab)
        true_name = f"class {path[-5] if path[-5].isdigit() else int('boxed' in path)}"
        is_named = project.row(path).name.startswith("class")
        assert tab.get_by_role("button", name="Yes").count() == is_named
        if project.row(path).name == true_name:
            press_keys(tab, "y")
        else:
            enter_name(tab, true_name)
    accuracy = project.status().accuracy
    expect(tab.locator(".estimate")).to_contain_text(f"{accuracy.low:.0%} to {accuracy.high:.0%}, from 20 checks")
    expect(tab.locator(".estimate tbody tr")).to_have_count(len(accuracy.class_counts))


def test_a_spot_check_cannot_confirm_a_cluster(open_tab, project, server, monkeypatch):
    monkeypatch.setattr(server.session.project, "spot_check", lambda count: [project.row(NEW_CLASS_IMAGE)])
    tab = open_tab("check")
    expect(tab.locator(".panel")).not_to_contain_text("new_")
    press_keys(tab, "y")
    assert project.history() == []
