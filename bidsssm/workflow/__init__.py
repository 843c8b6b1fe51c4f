"""A study and its scans become a nipype graph."""

import os

# nipype reads these at import, and only this package imports it.
os.environ["NO_ET"] = os.environ["NIPYPE_NO_ET"] = "1"
