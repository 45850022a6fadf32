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
_SYMBOLS = r"""
    α \alpha  β \beta  γ \gamma  δ \delta  ε \varepsilon  ϵ \epsilon  ζ \zeta  η \eta  θ \theta
    ι \iota  κ \kappa  λ \lambda  μ \mu  ν \nu  ξ \xi  π \pi  ρ \rho  σ \sigma  τ \tau  υ \upsilon
    φ \varphi  ϕ \phi  χ \chi  ψ \psi  ω \omega  Γ \Gamma  Δ \Delta  Θ \Theta  Λ \Lambda  Ξ \Xi
    Π \Pi  Σ \Sigma  Φ \Phi  Ψ \Psi  Ω \Omega  ± \pm  × \times  − -  ≤ \leq  ≥ \geq  ≈ \approx
    ≠ \neq  ∞ \infty  → \rightarrow  ← \leftarrow  ↑ \uparrow  ↓ \downarrow  ∇ \nabla  ∂ \partial
    ℓ \ell  √ \surd  ∈ \in  ∑ \sum  ₀ _0  ₁ _1  ₂ _2  ₃ _3
"""
_MATHEMATICS = dict(re.findall(r"(\S) (\S+)", _SYMBOLS))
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


def without_mathjax(markup: str) -> str:
    """`markup` in an element that keeps a notebook from typesetting labels with dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{markup}\n</div>'


def spreadsheet(text: str) -> str:
    """`text` for a CSV field: an apostrophe keeps a spreadsheet from running it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return "'" * is_formula + printable(text)


def figure(text: str) -> str:
    """`text` for matplotlib, which would typeset what stands between dollar signs."""
    return one_line(text).replace("$", r"\$")
