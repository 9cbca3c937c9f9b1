"""Users' text is set in a figure here: wrapped and not cut short, in a font that has its letters."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

INK, SOFT, RULE = "#1f2630", "#596272", "#dde1e7"
TONES = {"good": "#157347", "bad": "#b42318", "clear": "#1d5fbf", "unclear": "#737b87", "caution": "#b86e00"}
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#4a5260")  # Okabe and Ito's, for colour blindness
LINE_HEIGHT = 0.165  # inches
_USUAL = "DejaVu Sans"
_readers_fonts = ContextVar("readers_fonts", default=False)


@contextmanager
def for_readers_fonts() -> Iterator[None]:
    """Within the block, make `wrap_text` keep letters that no installed font has, and not spell them as escapes.

    This is for SVG files, whose text is drawn later with the fonts on the reader's machine.
    """
    token = _readers_fonts.set(True)
    try:
        yield
    finally:
        _readers_fonts.reset(token)


def wrap_text(text: str, width: int) -> list[str]:
    """Return the text in lines of at most `width` characters, of which a Chinese one counts as two.

    A letter that no installed font has is spelt as its escape, since boxes would all look alike.
    """
    text = "".join(letter if _readers_fonts.get() or _family_for(letter) else ascii(letter)[1:-1] for letter in text)
    return [text] if cell_len(text) <= width else [line.plain.rstrip() for line in Text(text).wrap(Console(), width)]


def text_properties(lines: list[str], **style: Any) -> dict[str, Any]:
    """Return the properties of a matplotlib Text that shows the lines literally, in fonts that have their letters."""
    text = "\n".join(lines)
    families = dict.fromkeys(filter(None, map(_family_for, text)))
    fonts = {"fontfamily": [_USUAL, *families]} if families.keys() - {_USUAL} else {}
    return {"text": text, "parse_math": False, "usetex": False, "fontsize": 9, "color": INK} | fonts | style


@cache
def _family_for(letter: str) -> str | None:
    """Return the name of the first installed font family that has the letter, or None.

    Without it, a name in an alphabet that matplotlib's usual font lacks would be drawn as boxes. Invisible formatting
    marks (Unicode's category Cf) are given the usual font.
    """
    if letter.isascii() or unicodedata.category(letter) == "Cf":
        return _USUAL
    path = next((path for path in _installed_fonts() if ord(letter) in _letters(path)), None)
    return path and _family_in(path)


@cache
def _installed_fonts() -> list[str]:
    """Return the paths of the upright fonts, the plainest first. Matplotlib's own list lacks newly installed ones."""
    # Last Resort has a placeholder for every letter, and a colour font cannot be scaled.
    unfit = re.compile("bold|italic|oblique|light|thin|black|last ?resort|color", re.IGNORECASE)
    paths = [Path(file) for file in font_manager.findSystemFonts() if not unfit.search(Path(file).name)]
    paths.sort(key=lambda path: ("Sans" not in path.name, "Mono" in path.name, path.name))
    return [str(font_manager.findfont(_USUAL)), *map(str, paths)]


@cache
def _letters(path: str) -> frozenset[int]:
    """Return the code points that a font file can draw at any size, which are none if it is damaged."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # one damaged font must not stop every plot
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@cache
def _family_in(path: str) -> str:
    """Make a font file known to matplotlib, and return its family's name."""
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name
