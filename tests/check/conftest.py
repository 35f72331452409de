import pytest

import matrixlog as ml

_TYPES = {"f": "f32", "i": "i32", "u": "u32"}


def wgsl(bindings, body, size="64", head=""):
    """A module from `"a:f out:f!"`: arrays by element type, writable where `!` follows."""
    lines = []
    for number, binding in enumerate(bindings.split()):
        name, kind = binding.split(":", 1)
        access = "read_write" if kind.endswith("!") else "read"
        element = _TYPES.get(kind.rstrip("!"), kind.rstrip("!"))
        lines.append(
            f"@group(0) @binding({number}) var<storage, {access}> {name}: array<{element}>;"
        )
    return "\n".join(
        [
            *lines,
            head,
            f"@compute @workgroup_size({size}) fn main(@builtin(global_invocation_id) id: vec3u,",
            "    @builtin(local_invocation_id) lid: vec3u, @builtin(workgroup_id) wid: vec3u) {",
            "let i = id.x;",
            body,
            "}",
        ]
    )


@pytest.fixture
def kernel():
    """Makes a Kernel from the arguments of `wgsl`."""
    return lambda *args, **options: ml.Kernel(wgsl(*args, **options))


@pytest.fixture
def launch():
    """Makes a Launch from the arguments of `wgsl`, and `groups`."""

    def make(*args, groups=1, values=(), **options):
        return ml.Launch(ml.Kernel(wgsl(*args, **options)), groups, values=dict(values))

    return make


@pytest.fixture
def kinds():
    """Checks, and gives the kinds of all findings. The report is printed for when a test fails."""

    def run(cpu, gpu, /, *args, **kwargs):
        report = ml.check(cpu, gpu, *args, **kwargs)
        print(report)
        assert report.graphs[1] or not report.dispatches, "The host code was not traced."
        return [finding.kind for finding in report.findings]

    return run
