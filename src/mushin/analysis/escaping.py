"""Users' text, written so that each format shows it as text."""

import html as _html
import re

from mushin.core.wording import printable

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # After the `\\` or the rule that ends a row, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# pdfLaTeX stops at these unless they are spelled as mathematics.
_MATHEMATICS = dict(
    zip(
        "αβγδεϵζηθικλμνξπρστυφϕχψωΓΔΘΛΞΠΣΦΨΩ±×−≤≥≈≠∞→←↑↓∇∂ℓ√∈∑₀₁₂₃",
        [
            r"\alpha",
            r"\beta",
            r"\gamma",
            r"\delta",
            r"\varepsilon",
            r"\epsilon",
            r"\zeta",
            r"\eta",
            r"\theta",
            r"\iota",
            r"\kappa",
            r"\lambda",
            r"\mu",
            r"\nu",
            r"\xi",
            r"\pi",
            r"\rho",
            r"\sigma",
            r"\tau",
            r"\upsilon",
            r"\varphi",
            r"\phi",
            r"\chi",
            r"\psi",
            r"\omega",
            r"\Gamma",
            r"\Delta",
            r"\Theta",
            r"\Lambda",
            r"\Xi",
            r"\Pi",
            r"\Sigma",
            r"\Phi",
            r"\Psi",
            r"\Omega",
            r"\pm",
            r"\times",
            r"-",
            r"\leq",
            r"\geq",
            r"\approx",
            r"\neq",
            r"\infty",
            r"\rightarrow",
            r"\leftarrow",
            r"\uparrow",
            r"\downarrow",
            r"\nabla",
            r"\partial",
            r"\ell",
            r"\surd",
            r"\in",
            r"\sum",
            r"_0",
            r"_1",
            r"_2",
            r"_3",
        ],
        strict=True,
    )
)
_LATEX_TABLE = str.maketrans(_LATEX | {key: f"${name}$" for key, name in _MATHEMATICS.items()})
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=[#\s])|:(?=//)")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def one_line(text: str) -> str:
    """`text` for a cell of a terminal's table: line breaks and control characters spelled out."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def latex(text: str) -> str:
    """`text` for LaTeX's text mode. Scripts beyond Latin and Greek need a Unicode engine."""
    return re.sub(r"-(?=-)", "-{}", one_line(text).translate(_LATEX_TABLE))


def markdown(text: str) -> str:
    """`text` for a Markdown paragraph or table cell."""
    # Not every dialect of Markdown lets a backslash escape these.
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "~": "&#126;", "$": "&#36;", ":": "&#58;"}
    return _MARKDOWN.sub(lambda match: entities.get(match[0], "\\" + match[0]), one_line(text))


def html(text: str) -> str:
    """`text` for HTML, in an element or an attribute."""
    return _html.escape(printable(text))


def spreadsheet(text: str) -> str:
    """`text` for a CSV field: an apostrophe keeps a spreadsheet from running it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" * is_formula + printable(text)


def figure(text: str) -> str:
    """`text` for matplotlib, which would typeset what stands between dollar signs."""
    return one_line(text).replace("$", r"\$")
