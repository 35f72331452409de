"""The errors that matrixlog raises on purpose."""


class MatrixlogError(Exception):
    """Something could not be done. The message names the cause and is fit to show as it is."""


class TraceError(MatrixlogError):
    """A function could not be traced."""


class TooLargeError(TraceError):
    """A run makes more accesses than the limit of its trace."""


class DraftError(MatrixlogError):
    """A function could not be drafted, or an assumption of a draft does not hold for a call."""


class FileError(MatrixlogError, OSError):
    """A file could not be read or written."""
