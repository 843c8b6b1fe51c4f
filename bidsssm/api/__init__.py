"""The Python API: the commands' steps and checks, run in the caller's process."""

from bidsssm.api.deriving import Derivation, derive
from bidsssm.api.reading import Reading
from bidsssm.api.saved_model import Model, load_model
from bidsssm.methods.registry import Method, register_method

__all__ = ["Derivation", "Method", "Model", "Reading", "derive", "load_model", "register_method"]
