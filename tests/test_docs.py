"""The manual's examples run, its links lead somewhere, and its reference lists what the code has."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from duckboot.metrics.aggregates import REGISTRY
from duckboot.notes.flags import FLAGS, name_of
from duckboot.request import limits
from duckboot.request.options import options_declared_by
from duckboot.request.spec import Spec
from duckboot.results.rows import column_types

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(python|sql|sh)\n(.*?)^```$(?:\s*```text\n(.*?)^```$)?", re.S | re.M)
# test_cookbook.py runs the cookbook's, and checks their answers too.
WITH_EXAMPLES = [each for each in PAGES if BLOCK.search(each.read_text()) and each.name != "cookbook.md"]
NUMBER = re.compile(r"\d+(?:[,.]\d+)*")


@pytest.fixture
def run(tmp_path):
    """Runs a command in a scratch folder, where `duckboot` is this checkout's."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "sql").symlink_to(ROOT / "sql")
    launcher = tmp_path / "bin" / "duckboot"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT / "cli.py"}" "$@"\n')
    launcher.chmod(0o755)
    path = os.pathsep.join([str(launcher.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "COLUMNS": "80"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout

    return run


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, run):
    blocks = [each[1:] for each in BLOCK.findall(page.read_text()) if not each[0]]
    run(sys.executable, "-c", "\n".join(code for language, code, _ in blocks if language == "python"))
    if statements := [code for language, code, _ in blocks if language == "sql"]:
        run("duckboot", "sql", "-c", "\n".join(statements))
    for language, code, shown in blocks:
        if language == "sh":
            printed = run("bash", "-euo", "pipefail", "-c", code)
            # NumPy's random streams, and so the figures, differ between its versions.
            assert not shown or NUMBER.sub("0", printed).split() == NUMBER.sub("0", shown).split()


def test_the_readme_shows_the_real_output(run):
    _, _, command, shown = BLOCK.search((ROOT / "README.md").read_text()).groups()
    printed = run("bash", "-c", command.partition("&& ")[2])
    assert NUMBER.sub("0", printed).split() == NUMBER.sub("0", shown).split()
    # Another NumPy's random stream may tip a last digit.
    digits = [[int(re.sub(r"\D", "", each)) for each in NUMBER.findall(text)] for text in (printed, shown)]
    assert digits[0] == pytest.approx(digits[1], abs=1)


@pytest.mark.parametrize("name", ["regression", "forecast"])
def test_example_scripts(name, run):
    assert ("95% range" if name == "forecast" else "95% interval") in run(sys.executable, f"examples/{name}.py")


@pytest.mark.parametrize("page", PAGES + sorted((ROOT / "benchmarks").rglob("*.md")), ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_reference_is_complete():
    text = (ROOT / "docs" / "reference.md").read_text()
    for name, option in options_declared_by(Spec).items():
        [line] = [
            each for each in text.partition("## Result columns")[0].splitlines() if each.startswith(f"| `{name}` |")
        ]
        assert option.help in line and all(f"`{each}`" in line for each in option.choices)
        assert option.default in (None, (), False) or f"`{option.default}`" in line
    aggregates = [each.name for each in REGISTRY.values() if each.numeric]
    assert all(f"`{name}" in text for name in [*aggregates, *column_types("ci"), *column_types("compare"), "period"])
    assert all(f"| {value:,} |" in text for name, value in vars(limits).items() if name.isupper())


def test_flags_and_errors_are_listed_in_the_words_that_users_see():
    flags, _, errors = (ROOT / "docs" / "troubleshooting.md").read_text().partition("## Errors")
    for code, flag in FLAGS.items():
        other_name = "" if name_of(code) == code.replace("_", " ") else f', "{name_of(code)}"'
        assert f"| `{code}`{other_name} | {flag.meaning} |" in flags
    nodes = [node for path in (ROOT / "duckboot").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    raised = [part for node in nodes if isinstance(node, ast.Raise) for part in ast.walk(node)]
    messages = "\n".join(str(part.value) for part in raised if isinstance(part, ast.Constant))
    quoted = re.findall(r'^\| "(.*?)" \|', errors, re.M)
    assert quoted and [words for words in quoted if words not in messages] == []
