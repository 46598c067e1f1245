import numpy as np
import pytest
from helpers import create_embedding_arrays, create_image, read_column, run_command, write_image

from ittd import InputError, Recognizer
from ittd.methods.tda import TDA
from ittd.queries.evidence import EvidenceQuery

ARRAYS = create_embedding_arrays(per_class=80)
FEATURES, LABELS = ARRAYS["test_features"], ARRAYS["test_labels"]


@pytest.mark.parametrize("method", ["daa", "evidence"])
def test_saving_and_loading_continues_the_stream(method, prepare_method_case):
    whole, first = (Recognizer.load(prepare_method_case(method).checkpoint) for _ in range(2))
    events = first.step_many(FEATURES[:333])
    first.save("state.pt")
    assert events + Recognizer.load("state.pt").step_many(FEATURES[333:]) == whole.step_many(FEATURES)


def test_classes_can_be_named_merged_and_dismissed(prepare_method_case):
    recognizer = Recognizer.load(prepare_method_case("evidence").checkpoint)
    recognizer.step_many(FEATURES)
    centres = [FEATURES[label == LABELS].mean(0) for label in (5, 6, 7)]
    first, second, third = (event.class_id for event in recognizer.predict(centres))
    recognizer.name_class(first, "fox")
    recognizer.name_class(second, "FOX")
    recognizer.dismiss_class(third)

    assert [event[:2] for event in recognizer.predict(centres[:2])] == [(first, "fox")] * 2
    assert recognizer.predict(centres[2:])[0].class_id != third
    assert list(recognizer.classes.values()) == [*(f"class {label}" for label in range(5)), "fox"]


def test_bad_input_is_an_input_error(prepare_method_case):
    recognizer = Recognizer.load(prepare_method_case("daa").checkpoint, max_new_classes=0)
    calls = {
        "non-finite": lambda: recognizer.step(np.full(32, np.nan)),
        "32 dimensions, not 9": lambda: recognizer.step(np.ones(9)),
        "not an active discovered class": lambda: recognizer.name_class(0, "fox"),
        "max_new_classes=0": lambda: recognizer.label(FEATURES[0], "fox"),
        "not a name": lambda: recognizer.label(FEATURES[0], " "),
        "names no encoder": lambda: recognizer.step(create_image(0, 0)),
        "does not exist": lambda: Recognizer.load("nowhere"),
    }
    for message, call in calls.items():
        with pytest.raises(InputError, match=message):
            call()


def test_paths_images_and_pixels_give_what_predict_gives(tiny_clip, tmp_path):
    paths = [tmp_path / "inbox" / f"{seed:02d}.png" for seed in range(12)]
    for seed, path in enumerate(paths):
        write_image(path, seed % 3, seed)
    run = run_command("predict", "--config=tda", "--data.root=inbox", "--data.class_names=[cat,dog]", *tiny_clip)
    settings = {"encoder": tiny_clip[0].partition("=")[2], "image_size": 32}
    pictures = [create_image(seed % 3, seed) for seed in range(12)]
    for samples in (paths, pictures, [np.array(image) for image in pictures]):
        recognizer = Recognizer.from_class_names(["cat", "dog"], method=TDA(), **settings)
        events = recognizer.step_many(samples)
        assert [event.name for event in events] == read_column(run, "prediction_name")
        assert [event.score for event in events] == pytest.approx(list(map(float, read_column(run, "score"))), abs=1e-3)
    assert recognizer.label(paths[0], "fox") == 2
    assert Recognizer.load(next(tmp_path.glob("checkpoints/tda/state_*"))).classes == {0: "cat", 1: "dog"}


def test_two_recognizers_from_one_method_and_query_share_nothing():
    names, text = list("abcde"), ARRAYS["text_features"][:5]
    shared = {"method": TDA(), "query": EvidenceQuery()}
    first, second = (Recognizer.from_class_names(names, text_features=text, **shared) for _ in range(2))
    expected = first.step_many(FEATURES[:200])
    assert second.step_many(FEATURES[:200]) == expected


@pytest.mark.parametrize("method", ["daa", "phe", "hashing_memory", "evidence"])
def test_an_answer_holds_for_its_sample_whatever_the_method_thinks(method, prepare_method_case):
    recognizer = Recognizer.load(prepare_method_case(method).checkpoint)
    sample = FEATURES[LABELS == 0][0]
    recognizer.label(sample, "class 3")
    recognizer.step_many(FEATURES)
    recognizer.save("state.pt")
    for event in (*Recognizer.load("state.pt").predict([sample]), recognizer.step(sample)):
        assert (event.name, event.score) == ("class 3", 1)
    assert recognizer.predict([FEATURES[LABELS == 0][1]])[0].name != "class 3"


@pytest.mark.parametrize("name", ["?", "new_3", "a\nb"])
def test_a_name_that_a_project_refuses_is_refused(name):
    recognizer = Recognizer.from_class_names(["a", "b"], text_features=np.eye(2, 8))
    with pytest.raises(InputError, match="name"):
        recognizer.label(np.ones(8), name)
