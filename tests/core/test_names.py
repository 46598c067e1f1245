"""The validator of class names."""

import pytest

from ittd.core.names import parse_cluster_id, validate_class_name
from ittd.core.types import InputError


@pytest.mark.parametrize(
    "name",
    ["", " ", "?", "-", "#NAME?", "Unmatched", "new_3", "new 8", " NEW__8_", "a\nb", "a\x7f", "a\u2028b", "a" * 201],
)
def test_invalid_name_is_refused(name):
    with pytest.raises(InputError, match="name"):
        validate_class_name(name)


@pytest.mark.parametrize("name", ["ignore", "Malus sp.", "bus/coach", "лиса", "newt 3", "new 3b", "fox?", "7"])
def test_valid_name_is_stripped(name):
    assert validate_class_name(f" {name}\n") == name


def test_name_is_composed_and_has_plain_spaces():
    assert validate_class_name("e\u0301cureuil\xa0roux") == "\xe9cureuil roux"


def test_only_exact_cluster_name_has_an_id():
    names = ["new_8", " New_12 ", "new 8", "new_", "new_8b"]
    assert [parse_cluster_id(name) for name in names] == [8, 12, None, None, None]
