#!/usr/bin/env python3
"""The BIDS App's entry point: the same as the `bidsssm` command."""

import sys

from bidsssm.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
