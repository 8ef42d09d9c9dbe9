"""`python -m bids_app` is the `cortexicon` command."""

import sys

from bids_app.cli import main

sys.exit(main())
