"""`python -m mushin.mcp`."""

import sys

from mushin.mcp.server import main

sys.exit(main())
