"""Derive, validate and apply disease-related brain patterns."""

from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = [
    "Derivation",
    "InputError",
    "Method",
    "Model",
    "Reading",
    "__version__",
    "derive",
    "load_model",
    "register_method",
]

if TYPE_CHECKING:
    from bidsssm.api import Derivation, Method, Model, Reading, derive, load_model, register_method
    from bidsssm.core.errors import InputError
else:

    def __getattr__(name: str) -> Any:
        """On first use, so that `bidsssm --help` does not wait for NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'bidsssm' has no attribute '{name}'")
        from bidsssm.core import errors
        from bidsssm.core.environment import environment_kept

        with environment_kept():
            from bidsssm import api

        return getattr(errors if name == "InputError" else api, name)
