"""The names that mushin gives to parts of a Dataset. All but two start with `mushin_`."""

STEP = "step"
"""The dimension of curves."""

SCORE = "score"
"""The variable for a task that returns a bare number."""

RESERVED_PREFIX = "mushin_"

STATUS = "mushin_status"
"""A coordinate over the swept dimensions, holding one of the next three."""

COMPLETED = "completed"
FAILED = "failed"
MISSING = "missing"

CODE = "mushin_code"
"""A coordinate over the swept dimensions, there only when cells come from several versions of
the code. It holds each cell's version, and an empty string for a missing cell."""

PADDING = "mushin_padding"
"""An attribute of a padded variable. It names a boolean coordinate, true at the padding."""

FAILURES = "mushin_failures"
"""An attribute: a JSON list of the first failures."""

PROVENANCE = "mushin_provenance"
"""An attribute: JSON that describes the runs behind the data."""

WORKING_DIR = "mushin_dir"
"""An attribute: the sweep folder."""
