"""Text that stays text in LaTeX."""

import unicodedata

from relafjax.system import tables

WORDS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "[": "{[}",  # At the start of a row, this or a bare star would belong to the `\\` before it.
    "*": r"$\ast$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "†": r"$\dagger$",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "\N{MINUS SIGN}": "$-$",
    # pdfLaTeX stops at a Greek letter.
    **{
        letter: "$\\{}$".format(unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"))
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    "Δ": r"$\Delta$",
}


def escape(text: str) -> str:
    return "".join(WORDS.get(character, character) for character in tables.printable(text))
