"""`python -m mushin`."""

import sys

from mushin.cli.main import main

sys.exit(main())
