"""Imports follow the flow of data."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "duckboot"
LAYERS = [
    "support",
    "request",
    "notes",
    "resampling",
    "inference",
    "samples",
    "metrics",
    "sources",
    "cells",
    "ids",
    "queries warehouses",
    "results",
    "analysis",
    "report",
    "engine",
    "api",
    "tools",
    "sql frontends",
    "integrations __init__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


@pytest.mark.parametrize("part", RANK)
def test_imports_point_one_way(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    names = {name for path in paths for name in imported(path)}
    ours = {name.split(".")[1] for name in names if name.startswith("duckboot.")} - {"__version__"}
    assert {name for name in ours if RANK[name] > RANK[part]} == set()
    if part in ("resampling", "inference"):
        assert not {name.split(".")[0] for name in names} & {"duckdb", "pyarrow"}
        assert "duckboot.support.private" not in names


def test_every_part_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == set(RANK)


def test_no_import_circle():
    """Imports inside functions and for type checkers count too. A circle raises CycleError, which lists it."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }

    def module_of(name):
        return name if name in paths else name.rpartition(".")[0]

    # The version is set before the package loads anything that reads it.
    needs = {
        module: {module_of(name) for name in imported(path) if name != "duckboot.__version__"} - {module}
        for module, path in paths.items()
    }
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("duckboot.request.spec") < order.index("duckboot.api.verbs") < order.index("duckboot")


def test_only_the_adapter_reads_the_fields_of_a_syntax_tree():
    field = re.compile(
        r"""(?:\[|\.get\()["'](?:class|function_name|column_names|order_bys|type_expr|select_list)["']"""
    )
    outside = (path for path in PACKAGE.rglob("*.py") if path.parent.name != "syntax")
    assert [path.name for path in outside if field.search(path.read_text())] == []
