"""Progress bars, which show in terminals and notebooks and never in a log."""

import sys
from importlib.util import find_spec
from typing import Any

from mushin.core.wording import printable


def someone_is_watching() -> bool:
    """Whether this process writes to a terminal or a notebook."""
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def new_bar(title: str, **settings: Any) -> Any:
    """A tqdm bar with `settings`, in the form that suits where it shows."""
    import tqdm

    settings |= {"desc": printable(title), "miniters": 1}
    if not _in_notebook():
        return tqdm.tqdm(dynamic_ncols=True, **settings)
    if find_spec("ipywidgets") is None:
        return tqdm.tqdm(file=sys.stdout, **settings)  # A notebook paints stderr red.
    import tqdm.notebook

    return tqdm.notebook.tqdm(**settings)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
