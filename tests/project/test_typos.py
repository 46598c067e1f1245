import pytest

from ittd.project.typos import find_similar_name

NAMES = ["fox", "Snow_Leopard", "class 1", "type a", "copepod_calanoid", "hydromedusae_shapeA", "trichodesmium_tuft"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("fxo", "fox"), ("foxx", "fox"), ("fo", "fox"), ("snow leoprad", "Snow_Leopard"), ("snw leoprad", "Snow_Leopard")],
)
def test_a_typing_error_finds_its_name(name, expected):
    assert find_similar_name(name, NAMES) == expected


@pytest.mark.parametrize("name", ["FOX", "owl", "class 2", "type b", "copepod_calanoid_eggs", "hydromedusae_shapeB"])
def test_an_existing_or_deliberately_different_name_is_no_typing_error(name):
    assert find_similar_name(name, NAMES) is None
