"""The rules of CONTRIBUTING.md that can be read from the imports."""

import ast
import graphlib
import re

import pytest

from tests.manual import ROOT

LAYERS = re.findall(r"^\| `([a-z_]+)` \|", (ROOT / "CONTRIBUTING.md").read_text(), re.MULTILINE)
FILES = {
    ".".join(path.relative_to(ROOT / "casmas_tf").with_suffix("").parts): path
    for path in (ROOT / "casmas_tf").rglob("*.py")
}
FOR_CAPTIONS_ALONE = {"commands.score", "commands.extract", "commands.doctor", "cli.captions"}


def imports_of(path):
    """Returns the modules of casmas that a file imports, also inside functions."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    ours = {name.removeprefix("casmas_tf.") for name in names if name.startswith("casmas_tf.")}
    return {module for name in ours for module in (name, f"{name}.__init__") if module in FILES}


IMPORTS = {module: imports_of(path) for module, path in FILES.items()}


def layer(module):
    """The modules at the top level come before every package."""
    return LAYERS.index(module.split(".")[0]) if "." in module else -1


def kind_package(module):
    parts = module.split(".")
    return parts[1] if parts[0] == "kinds" and len(parts) > 2 else None


def test_the_manual_lists_every_package():
    assert set(LAYERS) == {module.split(".")[0] for module in FILES if "." in module}


def test_a_package_imports_only_earlier_packages():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert len(pairs) > 500
    assert [pair for pair in pairs if layer(pair[1]) > layer(pair[0])] == [("__main__", "cli.main")]


def test_no_modules_import_each_other_in_a_circle():
    try:
        graphlib.TopologicalSorter(IMPORTS).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_only_the_registry_reaches_into_a_kind():
    reaching = {
        module
        for module, others in IMPORTS.items()
        if any(kind_package(other) not in (None, kind_package(module)) for other in others)
    }
    assert reaching == {"kinds.registry", *FOR_CAPTIONS_ALONE}


def test_no_code_outside_a_kind_compares_with_a_kinds_or_a_metrics_name():
    pattern = re.compile(r'(==|!=) "(pairs|captions|cider|accuracy)"')
    naming = {m for m, path in FILES.items() if pattern.search(path.read_text())}
    assert {module for module in naming if not kind_package(module)} == {"runs.migrations"}
