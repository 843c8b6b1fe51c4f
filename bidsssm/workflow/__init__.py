"""A study and its scans become a nipype graph."""

import os

# nipype reads these at import, and only this package imports it.
os.environ["NO_ET"] = os.environ["NIPYPE_NO_ET"] = "1"
# A limit set at run time misses the libraries that a step loads later.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
