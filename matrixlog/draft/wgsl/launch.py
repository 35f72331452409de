"""What the host must give to one kernel, and do with its results."""

from dataclasses import dataclass, field

from matrixlog.draft.plan.kernels import Kernel
from matrixlog.program.nodes import Array, Expr, Var


@dataclass(frozen=True)
class Field:
    """A member of the kernel's uniform."""

    value: Expr
    carrier: str


@dataclass(frozen=True)
class Partial:
    """An array with one workgroup's result in each cell."""

    binding: str
    variable: Var | None
    """None for the number of the iteration that a workgroup chose."""
    dtype: str


@dataclass
class Launch:
    kernel: Kernel
    entry: str
    counts: tuple[Expr, ...]
    """The invocations along x, y and z."""
    uniform: str = ""
    fields: dict[str, Field] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    as_words: set[str] = field(default_factory=set)
    """The bindings that see their array as words, for atomic operations."""
    partials: dict[str, Partial] = field(default_factory=dict)
    """By the name of the variable, or of the choice's first variable and a space."""
    has_while: bool = False
    has_workgroup_memory: bool = False
    """A kernel writes that before it reads it, and so needs no zeros there."""
    grid: dict[str, object] | None = None
    """The options of `DraftCall.grid`, if the workgroup's shape is fitted to each launch."""
    fixed: dict[str, Expr] = field(default_factory=dict)
    """The sizes that it is compiled for if they are small, by the names of their overrides."""
    pieces: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The bindings for the results of workgroups that share a loop: dtype and number of folds."""
