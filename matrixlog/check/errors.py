"""The error of a check that could not be made."""

from matrixlog.model.errors import MatrixlogError


class CheckError(MatrixlogError, ValueError):
    """The functions, their arguments or the options do not make a check."""
