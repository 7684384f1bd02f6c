"""Tables and sentences as LaTeX that needs no package. Users' text stays text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from jaxstab.checks import printable
from jaxstab.notes import in_front
from jaxstab.results.display import MEANING, Block, Sentences, TextTable

# With booktabs these are its rules.
_RULES = r"\providecommand\toprule\hline \providecommand\midrule\hline "
_RULES += r"\providecommand\bottomrule\hline"
_WIDEST_UNWRAPPED = 36  # characters
_NUMBER = re.compile(r"(?<![\w.,-])(-?(?:\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?|inf))(?![\w-]|\.\d)")
_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu µmu νnu ξxi "
    "πpi ρrho σsigma τtau υupsilon φvarphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi "
    "ΣSigma ΦPhi ΨPsi ΩOmega"
)
_SIGNS = (
    "≤leq ≥geq ≠neq ≈approx ±pm ×times ÷div ·cdot √surd ∞infty ∈in →to ‖Vert ≫gg ≪ll ℓell ∑Sigma"
)
_SPELLINGS = (
    {each: f"\\{each}" for each in "#$%&_{}"}
    | {word[0]: f"$\\{word[1:]}$" for word in f"{_GREEK} {_SIGNS}".split()}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
    | {"−": "$-$", "′": "$'$", "…": r"\dots{}", "½": "1/2", "-": "-{}"}
)
# What pdfLaTeX sets in its default font encoding.
_LATIN = re.compile(r"(?![ÐðÞþĄąĘęĮįŲųĐđŊŋĦħĸĿŀŉŦŧſ])[ -~À-ſ–—‘’“”°£€§]")


def document(
    blocks: Sequence[Block], caption: str | None, label: str | None, meanings: bool
) -> str:
    """The blocks in turn. What a caption would say, and the background notes, are comments."""
    lines = [_RULES]
    for number, block in enumerate(blocks):
        lines += ["", r"\medskip"] * (number > 0)
        if isinstance(block, Sentences):
            lines += _paragraphs(block.lines)
        elif not block.rows:
            lines += _paragraphs(block.prose)
        else:
            lines += _paragraphs(block.heading) if number else map(_comment, block.heading)
            lines += [*_tabular(block, meanings), *_paragraphs(block.notes, r"\footnotesize ")]
    if caption is not None or label is not None:
        named = [rf"\caption{{{caption or ''}}}", *[rf"\label{{{label}}}"] * (label is not None)]
        lines = [r"\begin{table}", r"\centering", *named, r"\smallskip", *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    """`text` as LaTeX, with the signs and exponents of its numbers set as mathematics."""
    parts = _NUMBER.split(" ".join(printable(text).split()))
    spelt = (_number(p) if i % 2 else "".join(map(_letter, p)) for i, p in enumerate(parts))
    text = re.sub(r"-\{\}(?!-)", "-", "".join(spelt))  # only dashes in a row would join
    return re.sub(r"(?<![^ (=])'", "`", text)


def _tabular(table: TextTable, meanings: bool) -> list[str]:
    kept = len(table.header) - (table.header[-1] == MEANING and not meanings)
    columns = [*zip(*table.rows, strict=True)][:kept]

    def line(cells: Sequence[str]) -> str:
        text = " & ".join(map(escaped, cells[:kept]))
        text = "{}" * text.startswith(("[", "*")) + text  # or the line above takes it as an option
        return " ".join([text, r"\\", *map(_comment, cells[kept:])])

    return [
        rf"\noindent\begin{{tabular}}{{{''.join(map(_alignment, columns))}}}",
        *(r"\toprule", line(table.header[:kept]), r"\midrule"),
        *map(line, table.rows),
        *(r"\bottomrule", r"\end{tabular}\par\smallskip"),
    ]


def _alignment(cells: Sequence[str]) -> str:
    if all(_NUMBER.fullmatch(cell) or cell in ("", "none") for cell in cells):
        return "r"
    wraps = any(len(cell) > _WIDEST_UNWRAPPED and not cell.startswith("[") for cell in cells)
    return r"p{0.3\linewidth}" if wraps else "l"


def _paragraphs(texts: Iterable[str], size: str = "") -> list[str]:
    texts = [each for each in texts if each.strip("- ")]  # a heading's underline is no sentence
    shown = in_front(texts)
    return [
        *(rf"{{{size}\noindent {escaped(each)}\par}}" for each in shown),
        *(_comment(each) for each in texts if each not in shown),
    ]


def _comment(text: str) -> str:
    return "% " + " ".join(printable(text).split())


def _number(text: str) -> str:
    digits, _, exponent = text.replace("inf", "∞").partition("e")
    if not exponent and digits[0].isdigit():
        return text
    digits = digits.replace("∞", r"\infty").replace(",", "{,}")
    return rf"${digits}{{\times}}10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


def _letter(letter: str) -> str:
    if letter in _SPELLINGS:
        return _SPELLINGS[letter]
    if _LATIN.match(letter):
        return letter
    position, _, plain = unicodedata.decomposition(letter).partition("> ")
    if position in ("<super", "<sub") and " " not in plain:
        return rf"\text{position[1:]}script{{{_letter(chr(int(plain, 16)))}}}"
    # XeLaTeX and LuaLaTeX take any letter, and pdfLaTeX would stop at it.
    return rf"\ifdefined\Umathchar {letter}\else[U+{ord(letter):04X}]\fi{{}}"
