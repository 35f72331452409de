"""How much workgroup memory a kernel has left for bins and tiles."""

from matrixlog.draft.plan.kernels import Kernel
from matrixlog.draft.precision import bytes_of, scalar_carrier
from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.shape.teams import Teams
from matrixlog.program.nodes import Var

WORKGROUP_BYTES = 16_384
"""What every adapter has."""


def _bytes(variable: Var) -> int:
    """An integer is taken to need 64 bits, since its width is chosen when it is printed."""
    return 8 if variable.type.family == "int" else bytes_of(scalar_carrier(variable.type))


def free_bytes(kernel: Kernel, teams: Teams | None) -> int:
    """What the trees that combine folds leave over."""
    folded = [each.variable for each in kernel.sums]
    folded += [variable for each in kernel.choices for variable in each.variables]
    each_lane = sum(map(_bytes, folded)) + 4 * len(kernel.choices)
    if teams:  # A team's trees take turns, and so need one array for each type.
        shared = [variable for each in teams.shared.values() for variable in each.variables]
        kinds = {scalar_carrier(each.type) for each in shared if each.type.family != "int"}
        has_integers = any(each.choices for each in teams.shared.values()) or any(
            each.type.family == "int" for each in shared
        )
        each_lane += sum(map(bytes_of, kinds)) + (4 + 8) * has_integers
    return max(WORKGROUP_BYTES - LANES * each_lane, 0)
