"""Any text as LaTeX that compiles with no package and no special font."""

import unicodedata

_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a line break, LaTeX would take these for the break's own arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": "{`}"},
    **{"–": "--", "—": "---", "‘": "{`}", "’": "'", "“": "{``}", "”": "''", "…": r"\ldots{}"},
    **{"°": r"$^\circ$", "ο": "o", "ς": r"$\varsigma$", "ß": r"{\ss}", "ı": r"{\i}"},
    **{c: f"{{\\{n}}}" for c, n in zip("øØæÆœŒłŁ", "o O ae AE oe OE l L".split(), strict=True)},  # noqa: SIM905
    **{
        character: f"$\\{name}$"
        for character, name in {
            **{"≥": "geq", "≤": "leq", "≠": "neq", "≈": "approx", "±": "pm", "×": "times"},
            **{"·": "cdot", "∞": "infty", "→": "rightarrow", "←": "leftarrow", "∇": "nabla"},
            **{"∂": "partial", "√": "surd", "∑": "sum", "∈": "in", "÷": "div", "∼": "sim"},
        }.items()
    },
    "−": "$-$",
    "²": "$^2$",
    "³": "$^3$",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def _character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isspace():
        return " "
    if character.isascii() and character.isprintable():
        return character
    base, *marks = list(unicodedata.normalize("NFKD", character))
    if base in _GREEK and not marks:
        name = unicodedata.name(base).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if base.isupper() else name}$"
    if base.isascii() and base.isalnum() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return base
    return f"{{[}}U+{ord(character):04X}{{]}}"


def latex_text(words: str) -> str:
    """A character that LaTeX's standard fonts lack becomes its code, such as [U+4E2D]."""
    return "".join(map(_character, unicodedata.normalize("NFC", words)))
