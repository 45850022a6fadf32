"""What an orbax checkpoint holds, whichever of orbax's writers saved it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mushin.core.errors import StoreError, UsageError
from mushin.core.wording import some_of
from mushin.store.checkpoints import checkpoint_order, checkpoint_step, checkpoints_in

Name = tuple[str, ...]
"""The keys that lead to an array."""

_TREE_MARK = "_METADATA"
_STEP_MARK = "_CHECKPOINT_METADATA"
_UNNAMED_ITEM = "default"


@dataclass(frozen=True)
class Saved:
    """One array of a checkpoint, not yet read. `keys` lead to it in the folder `tree`."""

    tree: Path
    keys: Name
    shape: tuple[int, ...]
    dtype: Any


def find_checkpoint(path: Path) -> Path:
    """`path` if it is a checkpoint; else the only one in it, or the one of the highest step."""
    if not path.exists():
        raise UsageError(f"There is no checkpoint at {path}.")
    if _is_checkpoint(path):
        return path
    found = sorted(filter(_is_checkpoint, checkpoints_in(path))) if path.is_dir() else []
    if not found:
        raise UsageError(
            f"{path} is no orbax checkpoint and holds none. Give a folder that orbax saved; if it "
            "is still saving, call the checkpointer's wait_until_finished() first."
        )
    one_series = len({each.parent for each in found}) == 1 and None not in map(
        checkpoint_step, found
    )
    if len(found) > 1 and not one_series:
        names = [str(each.relative_to(path)) for each in found]
        raise UsageError(f"{path} holds several checkpoints. Give one of: {some_of(names)}.")
    return max(found, key=checkpoint_order)


def _is_checkpoint(path: Path) -> bool:
    return (path / _TREE_MARK).exists() or (path / _STEP_MARK).exists()


def list_arrays(checkpoint: Path) -> dict[Name, Saved]:
    """Each array's shape and type. The items of a composite checkpoint are its first keys."""
    import jax

    arrays = {}
    for mark in [*checkpoint.glob(_TREE_MARK), *sorted(checkpoint.glob(f"*/{_TREE_MARK}"))]:
        tree = mark.parent
        item = () if tree == checkpoint or tree.name == _UNNAMED_ITEM else (tree.name,)
        with _reading(tree) as handler:
            described = handler.metadata(tree).tree
        for path, leaf in jax.tree.leaves_with_path(described):
            if hasattr(leaf, "shape"):
                keys = _name_of(path)
                arrays[item + keys] = Saved(tree, keys, tuple(leaf.shape), leaf.dtype)
    return arrays


def read_arrays(wanted: Iterable[Saved]) -> dict[Saved, NDArray[Any]]:
    """Read only these arrays, to the host, so that the devices that saved them do not matter."""
    by_tree: dict[Path, dict[Name, Saved]] = defaultdict(dict)
    for saved in wanted:
        by_tree[saved.tree][saved.keys] = saved
    return {
        own[keys]: array for tree, own in by_tree.items() for keys, array in _read_tree(tree, own)
    }


def _read_tree(tree: Path, wanted: dict[Name, Saved]) -> list[tuple[Name, NDArray[Any]]]:
    import jax
    import orbax.checkpoint as ocp

    with _reading(tree) as handler:
        skeleton = jax.tree.map_with_path(
            lambda path, _: 0 if _name_of(path) in wanted else ocp.PLACEHOLDER,
            handler.metadata(tree).tree,
        )
        on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), skeleton)
        read = handler.restore(tree, args=ocp.args.PyTreeRestore(skeleton, on_host))
    leaves = ((_name_of(path), leaf) for path, leaf in jax.tree.leaves_with_path(read))
    return [(keys, np.asarray(leaf)) for keys, leaf in leaves if keys in wanted]


def _name_of(path: tuple[Any, ...]) -> Name:
    import jax

    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)


@contextmanager
def _reading(tree: Path) -> Iterator[Any]:
    import orbax.checkpoint as ocp

    # A `Checkpointer` would wait for all processes of a distributed job to load too.
    with closing(ocp.PyTreeCheckpointHandler()) as handler:
        try:
            yield handler
        except Exception as error:  # orbax wraps what goes wrong in a plain `Exception`.
            raise StoreError(
                f"The checkpoint {tree} cannot be read; it may be damaged or partly copied. "
                f"Use another. orbax says: {str(error)[:300]}"
            ) from error
