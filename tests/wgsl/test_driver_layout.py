"""Generated structs are packed by the host and read by a shader, which must find each value."""

import itertools
import random
from contextlib import nullcontext

import numpy as np
import pytest

import matrixlog as ml
from matrixlog.gpu.trial import refuse_if_fatal
from matrixlog.model.gpu_errors import ShaderError
from matrixlog.wgsl import types as t
from matrixlog.wgsl.shader import Shader


def random_module(rng, space):
    structs = []

    def any_type(depth):
        scalar, roll = rng.choice(["f32", "f32", "f16"]), rng.random()
        if depth and roll < 0.35:
            return struct(depth - 1)
        if depth and roll < 0.5:
            return f"array<{any_type(depth - 1)}, 2>"
        vector, matrix = f"vec{rng.randint(2, 4)}", f"mat{rng.randint(2, 4)}x{rng.randint(2, 4)}"
        return rng.choice([scalar, f"{vector}<{scalar}>", f"{matrix}<{scalar}>"])

    def struct(depth):
        members = []
        for number in range(rng.randint(1, 3)):
            kind = any_type(depth)
            align = f"@align({rng.choice([16, 32, 64])})" if rng.random() < 0.4 else ""
            size = (
                f"@size({rng.choice([18, 20, 48])})"
                if kind[0] in "fv" and rng.random() < 0.2
                else ""
            )
            members.append(f"{align} {size} m{number}: {kind}")
        structs.append(f"struct S{len(structs)} {{ {', '.join(members)} }}")
        return f"S{len(structs) - 1}"

    top = struct(2)
    return "\n".join(["enable f16;", *structs, f"@group(0) @binding(0) var<{space}> p: {top};"])


def numbered(kind, place, reads):
    """A value of `kind` whose scalars count up. Adds an expression for each to `reads`."""
    if isinstance(kind, t.Struct):
        return {f.name: numbered(f.type, f"{place}.{f.name}", reads) for f in kind.fields}
    if isinstance(kind, t.Indexable):
        return [numbered(kind.element, f"{place}[{n} + zero]", reads) for n in range(kind.count)]
    reads.append(place)
    return len(reads)


def assert_read_as_packed(head, first="let q = &p;"):
    reads = []
    value = numbered(
        ml.Kernel(f"{head} @compute @workgroup_size(1) fn f() {{}}").bindings["p"].type, "q", reads
    )
    picked = range(len(reads) - 1, -1, -max(1, len(reads) // 12))
    body = " ".join(f"out[{n}] = f32({reads[each]});" for n, each in enumerate(picked))
    kernel = ml.Kernel(
        f"""{head} @group(0) @binding(1) var<storage, read_write> out: array<f32>;
        @compute @workgroup_size(1) fn main(@builtin(local_invocation_index) zero: u32) {{
            {first} {body}
        }}"""
    )
    out = np.zeros(len(picked))
    kernel(p=value, out=out, workgroups=1)
    assert out.tolist() == [each + 1 for each in picked], head


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.sweep)])
def test_generated_structs(count):
    tried = 0
    for seed in itertools.count():
        rng = random.Random(seed)
        head = random_module(rng, rng.choice(["uniform", "storage"]))
        try:
            ml.Kernel(f"{head} @compute @workgroup_size(1) fn f() {{}}")
        except ShaderError:  # Against WGSL's rules for uniforms or for @size.
            continue
        assert_read_as_packed(head, rng.choice(["let q = &p;", "let q = p;"]))
        if (tried := tried + 1) == count:
            break


@pytest.mark.parametrize("context", [nullcontext, ml.capture])
@pytest.mark.parametrize(
    ("space", "members", "first"),
    [
        ("storage", "a: f32, inner: Aligned, several: array<Aligned, 2>", "let q = &p;"),
        ("uniform", "inner: Warp, shift: vec4f", "let q = &p;"),
        ("uniform", "m: mat3x2f, a: f32", "let q = p;"),
        ("uniform /* uniform */", "m: array<Warp, 2>", "let q: ptr<uniform, P> = &p;"),
    ],
)
def test_where_wgpu_departs_from_the_specification(space, members, first, context):
    head = f"""struct Aligned {{ @align(16) a: f32 }} struct Warp {{ m: mat2x2f }}
    struct P {{ {members} }} @group(0) @binding(0) var<{space}> p: P;"""
    with context():
        assert_read_as_packed(head, first)


@pytest.mark.parametrize(
    ("read", "fatal"), [("p.flat[1].x", False), ("p.inner.m[1].x", True), ("p.inner.m[i].x", True)]
)
def test_a_plain_programs_fatal_shader_is_refused_by_its_line(read, fatal):
    if ml.device().backend != "Vulkan":
        pytest.skip("the fault is in wgpu's SPIR-V writer")
    shader = Shader(
        f"""struct Warp {{ m: mat2x2f }} struct P {{ flat: mat2x2f, inner: Warp }}
        @group(0) @binding(0) var<uniform> p: P;
        @group(0) @binding(1) var<storage, read_write> out: f32;
        @compute @workgroup_size(1) fn main(@builtin(local_invocation_index) i: u32) {{
            out = {read};
        }}"""
    )
    with pytest.raises(ShaderError, match=r"<wgsl>:2:.* `p`") if fatal else nullcontext():
        refuse_if_fatal(shader, None, {})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("var pair: array<f32, 2>; set_one(&pair[1]);", "pointer to a part"),
        ("var pair: Pair; let part = &pair.a; set_one((part));", "pointer to a part"),
        ("out = f32(countOneBits(u64(out) + 1));", "`countOneBits` of a u64"),
        ("let x = vec2(f64(out)); out = f32(exp(x).y);", "no `exp` of an f64"),
    ],
)
def test_calls_that_wgpu_cannot_compile_are_refused_where_they_are_used(body, message):
    if (
        ml.device().backend != "Vulkan"
        or not {"shader-f64", "shader-int64"} <= ml.device().features
    ):
        pytest.skip("the faults are in wgpu's SPIR-V writer")
    module = ml.Kernel(
        f"""@group(0) @binding(0) var<storage, read_write> out: f32; struct Pair {{ a: f32 }}
        fn faulty() {{ {body} }}
        fn set_one(cell: ptr<function, f32>) {{ *cell = 1.0; }}
        @compute @workgroup_size(1) fn bad() {{ faulty(); }}
        @compute @workgroup_size(1)
        fn good() {{ var x = 0.0; let p = &x; set_one(&*p); out = x; }}"""
    )
    out = np.zeros(1)
    with pytest.raises(ShaderError, match=f"<wgsl>:2:.*{message}"):
        module.entry("bad")(out=out, workgroups=1)
    module.entry("good")(out=out, workgroups=1)
    assert out[0] == 1


def test_doubles_that_come_out_right_are_not_refused():
    if not ml.device().software or "shader-f64" not in ml.device().features:
        pytest.skip("what works for an f64 is known only of the software driver")
    kernel = ml.Kernel(
        """@group(0) @binding(0) var<storage, read_write> x: f64;
        @compute @workgroup_size(1) fn main() { x = degrees(atan(x)); if x < 0 { x = exp(x); } }"""
    )
    x = np.ones(1)
    with pytest.warns(RuntimeWarning, match="<wgsl>:2:.*no `exp` of an f64"):
        kernel(x=x, workgroups=1)
    assert x[0] == pytest.approx(45, rel=1e-4)
