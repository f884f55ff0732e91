"""Normalizes confusable characters, so that a search matches a spoofed name and an imitation is flagged."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# Cyrillic, Greek, Armenian, Cherokee, Lisu and small capitals that are homoglyphs of a Latin letter.
_HOMOGLYPHS = {
    "a": "\u0410\u0430\u0391\u03b1\u0251\u13aa\u1d00\ua4ee",
    "b": "\u0412\u0432\u042c\u044c\u0392\u03b2\u0299\u13f4\ua4d0",
    "c": "\u0421\u0441\u03f9\u03f2\u13df\u1d04\ua4da",
    "d": "\u0500\u0501\u0110\u00d0\u13a0\u1d05\ua4d3",
    "e": "\u0415\u0435\u0395\u03b5\u039e\u13ac\u1d07\ua4f0",
    "f": "\u03dc\ua730\ua4dd",
    "g": "\u050c\u050d\u0261\u0262\u0581\u13c0\ua4d6",
    "h": "\u041d\u043d\u04ba\u04bb\u0397\u029c\u0570\u13bb\ua4e7",
    "i": "\u0406\u0456\u04c0\u0399\u03b9\u0131\u026a\ua4f2",
    "j": "\u0408\u0458\u037f\u03f3\u13ab\u1d0a\ua4d9",
    "k": "\u041a\u043a\u039a\u03ba\u13e6\u1d0b\ua4d7",
    "l": "\u04cf\u029f\u13de\ua4e1",
    "m": "\u041c\u043c\u039c\u03fa\u13b7\u1d0d\ua4df",
    "n": "\u043f\u039d\u03b7\u0274\u0578\ua4e0",
    "o": "\u041e\u043e\u039f\u03bf\u0555\u0585\u1d0f\ua4f3",
    "p": "\u0420\u0440\u03a1\u03c1\u13e2\u1d18\ua4d1",
    "q": "\u051a\u051b",
    "r": "\u0433\u0280\u13a1\ua4e3",
    "s": "\u0405\u0455\u054f\u13da\ua731\ua4e2",
    "t": "\u0422\u0442\u03a4\u03c4\u13a2\u1d1b\ua4d4",
    "u": "\u03c5\u054d\u057d\u1d1c\ua4f4",
    "v": "\u0474\u0475\u03bd\u13d9\u1d20\ua4e6",
    "w": "\u051c\u051d\u13b3\u1d21\ua4ea",
    "x": "\u0425\u0445\u03a7\u03c7\ua4eb",
    "y": "\u0423\u0443\u04ae\u04af\u03a5\u03b3\u028f\ua4ec",
    "z": "\u0396\u13c3\u1d22\ua4dc",
}
_TO_LATIN = {ord(glyph): latin for latin, glyphs in _HOMOGLYPHS.items() for glyph in glyphs}
_DIGITS_AS_LETTERS = str.maketrans("015l", "oisi")
_ALIASES = {"ETH": ("WETH", "Ether", "Ethereum", "Wrapped Ether"), "USDG": ("Global Dollar",)}


def normalize_confusables(text: str) -> str:
    """Lower case, without spaces or accents. Decomposing turns Roman numerals and full-width forms into letters."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", text.translate(_TO_LATIN)).translate(_TO_LATIN)
        base_characters = "".join(
            character for character in decomposed if unicodedata.category(character)[0] not in "MC"
        )
        text = base_characters.casefold().translate(_TO_LATIN)
    return "".join(text.lower().split())


class ConfusableMatcher:
    def __init__(self, symbols: Iterable[str]) -> None:
        self._symbols = {compute_skeleton(name): s for s in symbols for name in (s, *_ALIASES.get(s, ()))}

    def find_imitated_symbol(self, *texts: str) -> str | None:
        """The listed symbol that one of `texts` is confusable with."""
        return next(filter(None, (self._symbols.get(compute_skeleton(text)) for text in texts)), None)


@lru_cache(maxsize=1024)
def compute_skeleton(text: str) -> str:
    return re.sub(r"[\W_]", "", normalize_confusables(text)).translate(_DIGITS_AS_LETTERS)
