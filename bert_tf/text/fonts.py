"""Finds installed fonts that can draw a text."""

import contextlib

_FIRST_CHOICE = "DejaVu Sans"  # It comes with matplotlib.


def fonts_for(text: str) -> tuple[list[str], set[str]]:
    """Font families for matplotlib, and the characters that none of them has."""
    from matplotlib import font_manager

    manager = font_manager.fontManager
    families, lacking = _cover(set(text))
    if lacking:
        # matplotlib lists the fonts once, and misses any that were installed later.
        for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
            with contextlib.suppress(OSError, RuntimeError):
                manager.addfont(path)
        families, lacking = _cover(set(text))
    return families, lacking


def _cover(lacking: set[str]) -> tuple[list[str], set[str]]:
    from matplotlib import font_manager

    families = [_FIRST_CHOICE]
    installed = font_manager.fontManager.ttflist
    for font in sorted(installed, key=lambda font: (font.name != _FIRST_CHOICE, font.name)):
        if lacking and not font.name.startswith("Last Resort"):
            with contextlib.suppress(OSError, RuntimeError):
                drawn = font_manager.get_font(font.fname).get_charmap()
                if found := {character for character in lacking if ord(character) in drawn}:
                    families.append(font.name)
                    lacking = lacking - found
    return list(dict.fromkeys(families)), lacking
