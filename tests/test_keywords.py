"""The keywords that editors see are the options that are declared."""

import inspect
import pydoc

import pytest

import duckboot
from duckboot.request import keywords
from duckboot.request.file_options import FileOptions
from duckboot.request.options import options_declared_by
from duckboot.request.spec import SKETCH_OPTIONS, Spec
from duckboot.tools.power.request import Planning

VERBS = {
    "ci": (keywords.CiKeywords, options_declared_by(Spec, "ci")),
    "compare": (keywords.CompareKeywords, options_declared_by(Spec, "compare")),
    "forecast": (keywords.ForecastKeywords, options_declared_by(Spec, "forecast")),
    "check": (keywords.CheckKeywords, options_declared_by(Spec)),
    "power": (keywords.PowerKeywords, options_declared_by(Planning)),
    "sketch": (keywords.SketchKeywords, {name: options_declared_by(Spec)[name] for name in SKETCH_OPTIONS}),
}
TYPES = {"text": "str", "label": "Label", "names": "Names", "integer": "int", "number": "float", "switch": "bool"}
TYPES |= {"labels": "Label | Sequence[Label]", "days": "int | Length"}
TYPES |= {"length": "Length", "window": "Mapping[Any, Length] | Length", "moment": "str | date"}


def annotation(option):
    if option.kind == "source":
        return "Any"
    if option.kind == "choice":
        return f"Literal{list(option.choices)} | None"
    if option.kind == "mapping":
        # A dict that is kept in a variable has values of type str, which would not pass for a Literal.
        values = "str" if option.choices or option.least == -float("inf") else "float"
        words = f" | Literal{list(option.words)}" if option.words else ""
        return f"Mapping[Any, {values}]{words} | None"
    return f"{TYPES[option.kind]} | None"


@pytest.mark.parametrize("verb", VERBS)
def test_each_option_has_its_keyword(verb):
    typed, options = VERBS[verb]
    wanted = {name: annotation(each) for name, each in (options | options_declared_by(FileOptions)).items()}
    have = typed.__annotations__
    lines = [f"    {name}: {text}" for name, text in wanted.items() if have.get(name) != eval(text, vars(keywords))]
    assert not lines, "\n".join([f"In request/keywords.py, give {typed.__name__} or a base of it:", *lines])
    assert not have.keys() - wanted.keys(), f"{verb} does not take these, so move them out of {typed.__name__}"


@pytest.mark.parametrize("verb", VERBS)
def test_help_and_the_signature_show_each_option(verb):
    function = getattr(duckboot, verb)
    parameters, page = inspect.signature(function).parameters, pydoc.render_doc(function)
    for name, option in (VERBS[verb][1] | options_declared_by(FileOptions)).items():
        assert (parameters[name].kind, parameters[name].default) == (inspect.Parameter.KEYWORD_ONLY, option.default)
        assert f"{name}: {option.help}" in page
