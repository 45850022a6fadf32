"""A table as text, Markdown, HTML, LaTeX, CSV or a DataFrame."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from mushin.analysis import escaping
from mushin.analysis.columns import ABSENT, padded, width_of
from mushin.analysis.tables.table import BEST, BETTER, WORSE, Cell, Layout, Row
from mushin.core.errors import UsageError

# Drawn with symbols of plain LaTeX, so that the table needs no package but booktabs.
_LATEX_MARKS = {BETTER: r"\bigtriangleup", WORSE: r"\bigtriangledown"}


def _number(cell: Cell) -> str:
    number = f"{cell.mean} ± {cell.margin}" if cell.margin else cell.mean or ABSENT
    if not cell.exponent:
        return number
    return f"({number})e{cell.exponent}" if cell.margin else f"{number}e{cell.exponent}"


def _written(cell: Cell, bold: str = "**{}**") -> str:
    return f"{bold.format(_number(cell)) if cell.best else _number(cell)} {cell.mark}".rstrip()


def _rows(layout: Layout) -> Iterator[tuple[list[str], Row]]:
    """Each row with its labels, where only a block's first row names the block."""
    for block in layout.blocks:
        for number, row in enumerate(block):
            yield [*("" if number else label for label in row.labels[:-1]), row.labels[-1]], row


def _padded(lines: Sequence[Sequence[str]]) -> list[list[str]]:
    columns = (padded(column, least=3) for column in zip(*lines, strict=True))
    return list(map(list, zip(*columns, strict=True)))


def to_text(layout: Layout) -> str:
    """For a terminal, where stars stand for bold."""
    lines = [[*layout.dims, *(f" {heading}" for heading in layout.headings)]]
    for labels, row in _rows(layout):
        cells = [f"{'*' if c.best else ' '}{_number(c)} {c.mark}".rstrip() for c in row.cells]
        lines.append([*labels, *cells])
    heading, *body = _padded(lines)
    rule = "─" * width_of("  ".join(heading))
    footnote = escaping.one_line(layout.footnote).replace(BEST, "*: best.", 1)
    table = ["  ".join(heading), rule, *("  ".join(line) for line in body), rule]
    return "\n".join(
        [
            *map(str.rstrip, table),
            *textwrap.wrap(footnote, max(len(rule), 80), break_on_hyphens=False),
        ]
    )


def to_markdown(layout: Layout) -> str:
    """A pipe table, and the footnote as a paragraph."""
    lines = [[escaping.markdown(text) for text in (*layout.dims, *layout.headings)]]
    for labels, row in _rows(layout):
        lines.append([*map(escaping.markdown, labels), *map(_written, row.cells)])
    heading, *body = _padded(lines)
    rule = [":" + "-" * (width_of(text) - 1) for text in heading]
    table = [f"| {' | '.join(line)} |" for line in (heading, rule, *body)]
    return "\n".join([*table, "", escaping.markdown(layout.footnote), ""])


def to_html(layout: Layout) -> str:
    """For a notebook."""

    def line(tag: str, texts: Sequence[str]) -> str:
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    heading = line("th", [escaping.html(text) for text in (*layout.dims, *layout.headings)])
    body = "\n".join(
        f"<tr>{line('td', [escaping.html(label) for label in labels])}"
        f"{line('td', [_written(cell, '<b>{}</b>') for cell in row.cells])}</tr>"
        for labels, row in _rows(layout)
    )
    return escaping.without_mathjax(
        f"<table>\n<thead><tr>{heading}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>\n"
        f'<p style="font-size:smaller;max-width:48em">{escaping.html(layout.footnote)}</p>'
    )


def to_latex(layout: Layout, caption: str | None, label: str | None) -> str:
    """A booktabs table with its footnote."""
    if label is not None and not re.fullmatch(r"[\w:./ -]+", label):
        raise UsageError(f"label={label!r} must be made of letters, digits and _ : . / -")
    heading = " & ".join(map(escaping.latex, (*layout.dims, *layout.headings)))
    lines = [
        rf"\begin{{tabular}}{{{'l' * len(layout.dims)}{'c' * len(layout.headings)}}}",
        r"\toprule",
        heading + r" \\",
    ]
    for number, (labels, row) in enumerate(_rows(layout)):
        lines += [r"\midrule"] * (number % len(layout.blocks[0]) == 0)
        lines.append(" & ".join([*map(escaping.latex, labels), *map(_latex, row.cells)]) + r" \\")
    footnote = escaping.latex(layout.footnote)
    for mark, symbol in _LATEX_MARKS.items():
        footnote = footnote.replace(mark, f"${symbol}$")
    lines += [
        r"\bottomrule",
        r"\end{tabular}",
        r"\par\smallskip",
        rf"\parbox{{\linewidth}}{{\footnotesize {footnote}}}",
    ]
    if caption is not None or label is not None:
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{escaping.latex(caption or '')}}}"]
        lines = [
            *opening,
            *[rf"\label{{{label}}}"] * (label is not None),
            r"\smallskip",
            *lines,
            r"\end{table}",
        ]
    return "\n".join([r"% Needs \usepackage{booktabs}", *lines, ""])


def _latex(cell: Cell) -> str:
    if not cell.mean:
        return "--"
    number = rf"{cell.mean} \pm {cell.margin}" if cell.margin else cell.mean
    if cell.exponent:
        number = (f"({number})" if cell.margin else number) + rf" \times 10^{{{cell.exponent}}}"
    number = rf"{{\boldmath${number}$}}" if cell.best else f"${number}$"
    # A mark takes no room, so that the numbers of a column stay aligned.
    return number + (rf"\rlap{{$^{{{_LATEX_MARKS[cell.mark]}}}$}}" if cell.mark else "")


def to_csv(frame: pd.DataFrame, note: str | None = None) -> str:
    """`frame` with every digit, and with no text that a spreadsheet would run."""
    plain = pd.DataFrame(frame).copy()
    if note is not None:
        plain["note" if "note" not in plain else "footnote"] = [note, *[""] * (len(plain) - 1)]
    for name in plain:
        if not pd.api.types.is_numeric_dtype(plain[name]):
            plain[name] = plain[name].map(_spreadsheet)
    return str(plain.rename(columns=_spreadsheet).to_csv(index=False, lineterminator="\n"))


def _spreadsheet(value: object) -> object:
    return value if value is None or value != value else escaping.spreadsheet(str(value))


def written(text: str, path: str | Path | None) -> str:
    """`text`, which is also saved if there is a `path`."""
    if path is not None:
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    return text


class Table(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame of text, with `**` around the best, that shows its footnote when printed."""

    _metadata = ["_layout", "_made"]  # noqa: RUF012

    def _shown(self, write: Callable[[Layout], str]) -> str | None:
        unedited = self.equals(getattr(self, "_made", None))
        return write(self._layout) if unedited else None

    def __repr__(self) -> str:
        return self._shown(to_text) or str(pd.DataFrame(self))

    def _repr_html_(self) -> str | None:
        return self._shown(to_html)


def to_frame(layout: Layout) -> Table:
    """The rows' labels as the index, and a column for each metric."""
    rows = [row for block in layout.blocks for row in block]
    index = pd.MultiIndex.from_tuples([row.labels for row in rows], names=layout.dims)
    table = Table(
        [[_written(cell) for cell in row.cells] for row in rows],
        index=index if index.nlevels > 1 else index.get_level_values(0),
        columns=layout.headings,
    )
    table._layout, table._made = layout, pd.DataFrame(table).copy()
    return table
