"""Time `import mushin`, or with `sweep` all that a first sweep's Dataset needs."""

import sys
import time

started = time.perf_counter()
import mushin  # noqa: E402

if "sweep" in sys.argv:
    mushin.sweep(lambda seed: {"y": seed}).run(seed=mushin.multirun([0, 1]))
print(f'{{"seconds": {time.perf_counter() - started}}}')
