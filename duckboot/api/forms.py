"""Lets a Python function have its rows in the form that the source came in, or in the one that it asks for."""

from typing import Any

from duckboot.metrics.functions import Form, Library, adapted
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.sources.frames import VALUE, is_array, is_instance, is_series, series_name


def with_adapted_functions(spec: Spec, source: Any, frame: Library | None) -> Spec:
    if not any(map(callable, spec.metrics)):
        if frame is not None:
            raise UsageError("frame is for metrics that are Python functions. Leave it out.")
        return spec
    form = _form_of(source)
    return spec.changed(metrics=tuple(adapted(each, form, frame) if callable(each) else each for each in spec.metrics))


def _form_of(source: Any) -> Form:
    if is_array(source):
        return Form("numpy", VALUE if getattr(source, "ndim", 1) == 1 else None)
    column = series_name(source) if is_series(source) else None
    if any(is_instance(source, "pandas", kind) for kind in ("DataFrame", "Series")):
        return Form("pandas", column)
    if any(is_instance(source, "polars", kind) for kind in ("DataFrame", "LazyFrame", "Series")):
        return Form("polars", column)
    return Form()
