"""The errors that mushin raises on purpose."""


class MushinError(Exception):
    """A mistake whose message names the cause and the fix. Commands print it without a trace."""


class UsageError(MushinError, ValueError):
    """An argument, an option or an input file cannot be used."""


class ResultError(UsageError):
    """A task returned something that has no place in a Dataset."""


class StoreError(MushinError, OSError):
    """A sweep folder cannot be read or written."""


class LaunchError(MushinError, RuntimeError):
    """Cells cannot be carried to other processes, or a process died under one."""


class MissingExtraError(MushinError, ImportError):
    """A feature needs a package that is not installed."""


class IncompleteSweepError(MushinError, RuntimeError):
    """Statistics were asked of failed or missing cells.

    Example:
        >>> try:
        ...     result = mushin.compare(ds)
        ... except mushin.IncompleteSweepError:
        ...     ds = experiment.run(**grid, working_dir="outputs/study", resume=True)
    """


class CodeChangedError(MushinError, RuntimeError):
    """A resume found finished cells that other code made.

    Example:
        >>> try:
        ...     ds = experiment.run(**grid, resume=True)
        ... except mushin.CodeChangedError:
        ...     ds = experiment.run(**grid, resume=True, on_code_change="rerun")
    """
