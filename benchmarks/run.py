"""Print the rows of every `speed_<name>.py`, or of those named, as a Markdown table."""

import importlib
import sys
from pathlib import Path

names = sys.argv[1:] or sorted(
    path.stem.removeprefix("speed_") for path in Path(__file__).parent.glob("speed_*.py")
)
print("| Work | mushin | Reference | Its figure | Ratio | Goal |\n|---|---|---|---|---|---|")
for name in names:
    for row in importlib.import_module(f"speed_{name}").rows():
        print(row, flush=True)
