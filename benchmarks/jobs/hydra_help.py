"""Time `mushin --help`, or the import of a module, in a new process."""

import json
import subprocess
import sys
import time

arguments = ["-m", "mushin", "--help"] if sys.argv[1] == "help" else ["-c", f"import {sys.argv[1]}"]
started = time.perf_counter()
subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
seconds = time.perf_counter() - started
trace = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True).stderr
imported = {line.rpartition("|")[2].strip() for line in trace.decode().splitlines()}
print(json.dumps({"seconds": seconds, "heavy": sorted(imported & {"xarray", "jax"})}))
