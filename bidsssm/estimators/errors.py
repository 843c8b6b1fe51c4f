"""The error of a fit that the data do not allow. A solver that stops short is ArithmeticError."""


class CannotFitError(ValueError):
    """Too few scans, or too little variation among them."""
