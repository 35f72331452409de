"""What a case is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from textwrap import dedent

CASES = {}


@dataclass(frozen=True)
class Case:
    reference: Callable
    inputs: Callable
    """Takes a random generator, and gives the reference's arguments by name."""
    right: str
    reorganized: str
    workgroups: int | tuple


def case(bindings, inputs, right, reorganized, *, size="16", workgroups=1, head=""):
    """Register the decorated reference. `right` and `reorganized` are bodies of an entry point.

    `bindings` is as in "a:f32 out:f32! dt=f32": an array, a writable one, and a uniform.
    """
    lines = ["enable f16;"] * ("f16" in bindings)
    for number, binding in enumerate(bindings.split()):
        name, _, kind = binding.replace("=", ":").rstrip("!").partition(":")
        space = "storage, read_write" if binding.endswith("!") else "storage"
        space, kind = ("uniform", kind) if "=" in binding else (space, f"array<{kind}>")
        lines.append(f"@group(0) @binding({number}) var<{space}> {name}: {kind};")
    lines += [
        dedent(head),
        f"@compute @workgroup_size({size})",
        "fn main(@builtin(global_invocation_id) id: vec3u,",
        "        @builtin(local_invocation_id) local: vec3u) {",
    ]

    def register(reference):
        texts = ("\n".join([*lines, dedent(body), "}"]) for body in (right, reorganized))
        CASES[reference.__name__] = Case(reference, inputs, *texts, workgroups)
        return reference

    return register
