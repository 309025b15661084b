"""Draw labels in any script that an installed font has. matplotlib's own has no Japanese."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from seedbed.envs.messages import note

_PLACEHOLDERS = "Last Resort"  # the font that has a box for every character
_reported: set[str] = set()  # characters that no font has, and of which the user has been told


@contextmanager
def fonts_for(figure: Figure) -> Iterator[None]:
    """Give the figure's texts the fonts that they need. Save it within this context."""
    texts = figure.findobj(Text)
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    characters = {character for text in texts for character in text.get_text()} - {"\n"}
    needed = _lacking(usual, characters)
    families, lacking = _choose_families(needed)
    for text in texts:
        if needed.intersection(text.get_text()):
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))
    if lacking - _reported:
        _reported.update(lacking)
        label = next(text.get_text() for text in texts if lacking.intersection(text.get_text()))
        note(
            f"no installed font has all the characters of {label!r}, so figures show boxes "
            "for them. Install one that has, such as Noto Sans CJK for Japanese."
        )
    # A PDF can embed only TrueType outlines as Type 42, and Noto Sans CJK has others.
    is_truetype = all(map(_has_truetype_outlines, families))
    with (
        matplotlib.rc_context({} if is_truetype else {"pdf.fonttype": 3}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support .* natively")
        yield


def _choose_families(needed: set[str]) -> tuple[list[str], set[str]]:
    """Installed families that have the characters, and the characters that none has."""
    if not needed:
        return [], set()
    # matplotlib would warn of a family that has no regular weight.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    manager = font_manager.fontManager
    # matplotlib lists the system's fonts only once, and so misses one that is installed later.
    for file in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # a font that it cannot use
            manager.addfont(file)

    lacking_in = {}
    for font in manager.ttflist:
        if font.name not in lacking_in and not font.name.startswith(_PLACEHOLDERS):
            with suppress(OSError, RuntimeError):
                lacking_in[font.name] = _lacking(FT2Font(font.fname), needed)
    families = []
    # The fullest first, so that one label is not pieced together from several fonts.
    for name in sorted(lacking_in, key=lambda name: (len(lacking_in[name]), "Serif" in name, name)):
        if needed - lacking_in[name]:
            families.append(name)
            needed = needed & lacking_in[name]
    return families, needed


def _has_truetype_outlines(family: str) -> bool:
    file = font_manager.findfont(font_manager.FontProperties(family=[family]))
    profile = font_manager.get_font(file).get_sfnt_table("maxp")
    return profile is not None and profile["version"][0] == 1


def _lacking(font: FT2Font, characters: Iterable[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}
