"""Reading of class lists and worksheets."""

import zipfile
from pathlib import Path

import pytest
from openpyxl import Workbook

from ittd.core import sheets
from ittd.core.sheets import read_class_list, read_worksheets
from ittd.core.types import InputError

NAMES = ["fox", "écureuil roux", "owl"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "fox\r\n\r\nécureuil roux \r\nowl",
        "fox, écureuil roux, owl\n",
        "fox;écureuil roux;owl",
        '"fox",\n"écureuil roux",\n"owl"\n',
        "'fox', 'écureuil roux', 'owl'",
        "Class name\nfox\nécureuil roux\nowl\n",
        "My list\nid;name;count\n1;fox;3\n2;écureuil roux;4\n3;owl;5\n",
    ],
)
def test_class_list_is_read_in_each_layout(text, encoding):
    Path("names.txt").write_bytes(text.encode(encoding))
    assert read_class_list(Path("names.txt")) == NAMES


def test_name_on_its_own_line_keeps_its_commas():
    Path("names.txt").write_text('tench, Tinca tinca\n"fox, red"\nowl\n')
    assert read_class_list(Path("names.txt")) == ["tench, Tinca tinca", "fox, red", "owl"]


@pytest.mark.parametrize(("name", "encoding"), [("лиса", "cp1251"), ("jeleń", "cp1250"), ("écureuil", "cp1252")])
def test_legacy_code_page_is_refused_with_instructions(name, encoding):
    Path("names.txt").write_bytes(f"fox\n{name}\n".encode(encoding))
    with pytest.raises(InputError, match=r"line 2.*CSV UTF-8"):
        read_class_list(Path("names.txt"))


def test_every_non_empty_worksheet_is_returned():
    workbook = Workbook()
    for title, rows in {"one": [["Title"], [], ["Path", "Name"], ["a", 7]], "two": [["b", "owl"]]}.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save("a.xlsx")
    assert read_worksheets(Path("a.xlsx"), lambda header: "name" in header) == [
        ("one", ["path", "name"], [(4, ["a", "7"])]),
        ("two", [], [(1, ["b", "owl"])]),
    ]


@pytest.mark.parametrize(("part", "mebibytes"), [("xl/sharedStrings.xml", 1), ("xl/worksheets/sheet2.xml", 3)])
def test_workbook_over_unpacked_limit_is_refused(part, mebibytes, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_LOADED_PART_BYTES", 1 << 20)
    monkeypatch.setattr(sheets, "MAX_BYTES", 3 << 20)
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(part, bytes((mebibytes << 20) + 1))
    with pytest.raises(InputError, match=f"unpacked.*limit of {mebibytes} MiB"):
        read_class_list(Path("a.xlsx"))
