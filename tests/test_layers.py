"""Imports point one way in every module, and only the top layers know Lightning."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import ittd

LAYERS = [
    {"core"},
    {"vectors"},
    {"encoders", "labeler"},
    {"methods", "queries"},
    {"data", "metrics"},
    {"engine"},
    {"lightning", "project", "checks"},
    {"review", "recognizer"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
PACKAGE = Path(ittd.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in sorted(PACKAGE.rglob("*.py"))
}


def imported_names(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imported_modules(module):
    """Ours, also those imported inside a function."""
    for name in imported_names(module):
        parent = name.rpartition(".")[0]
        candidates = (name, f"{name}.__init__", parent, f"{parent}.__init__")
        yield from [candidate for candidate in candidates if candidate in MODULES][:1]


@pytest.mark.parametrize("module", MODULES)
def test_a_module_imports_only_its_own_part_and_lower_layers(module):
    part = module.split(".")[1]
    for other in {name.split(".")[1] for name in imported_modules(module)} - {part}:
        assert HEIGHT[other] < HEIGHT[part], other
    if part not in ("cli", "lightning"):
        assert "lightning" not in {name.split(".")[0] for name in imported_names(module)}


def test_there_is_no_import_cycle():
    order = graphlib.TopologicalSorter({module: set(imported_modules(module)) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)


def test_the_api_loads_no_heavy_library_that_it_does_not_use():
    code = "import sys; from ittd import Recognizer; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"lightning", "timm", "open_clip", "matplotlib", "sklearn"} & set(loaded)
