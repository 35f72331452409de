"""Python source as a typed loop program, and proofs about it. It needs no trace and no device.

`describe` takes note of a call, `lower` turns its function into a program, and `prove` asks of each
loop whether two of its iterations can meet.
"""

from matrixlog.program.results import Claim as Claim
from matrixlog.program.results import LoopProof as LoopProof
from matrixlog.program.results import Proofs as Proofs
from matrixlog.program.subject import Subject as Subject
from matrixlog.program.subject import describe as describe


def prove(subject: Subject) -> Proofs:
    """Judge every loop for every size and input. What is not understood is left undecided."""
    # Importing z3 takes a tenth of a second, which plain tracing should not pay.
    from matrixlog.program.proofs.summary import summarize

    return summarize(subject.without_example())
