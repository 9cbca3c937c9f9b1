"""A progress bar is shown on standard error, or in a notebook, for a person who is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def bar() -> Iterator[Callable[[float | None], None]]:
    """Yield a function that shows progress, given the fraction done or None if that is unknown.

    The bar appears at the first call, so quick work shows none. Outside a terminal or a notebook the function does
    nothing.
    """
    with ExitStack() as stack:
        progress = None

        def update(fraction: float | None) -> None:
            """Move the bar to this fraction, having created it if this is the first call."""
            nonlocal progress
            if progress is None:
                progress = stack.enter_context(_notebook() if _in_notebook() else _terminal())
            progress(fraction)

        watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
        yield update if watched else lambda fraction: None


def _in_notebook() -> bool:
    ipython: Any = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _terminal() -> Iterator[Callable[[float | None], None]]:
    """Yield a function that moves a progress bar on standard error. The bar is erased at the end."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    with Progress(
        "Working",
        BarColumn(),
        TaskProgressColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task("", total=None)
        yield lambda fraction: progress.update(task, completed=fraction, total=1 if fraction else None, refresh=True)


@contextmanager
def _notebook() -> Iterator[Callable[[float | None], None]]:
    """Yield a function that moves a progress bar in a notebook's cell. The bar is erased at the end.

    It is HTML's own bar, since rich's needs ipywidgets, which many notebooks lack.
    """
    from IPython.display import display

    def html(fraction: float | None) -> dict[str, str]:
        value = "" if fraction is None else f' value="{fraction:.3f}"'
        return {"text/html": f"Working <progress{value}></progress>"}

    handle = display(html(None), raw=True, display_id=True)
    try:
        yield lambda fraction: handle.update(html(fraction), raw=True)
    finally:
        handle.update({"text/html": ""}, raw=True)
