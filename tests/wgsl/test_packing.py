import numpy as np
import pytest

from matrixlog.model.gpu_errors import BindingError, LayoutError
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.layout.packing import pack
from matrixlog.wgsl.shader import Shader

STRUCTS = """struct Body { mass: f32, at: vec3f, id: u32 } struct Size { w: u32, h: u32, d: u32 }
struct Queue { count: u32, items: array<vec2f> } struct Spot { at: vec3f, _pad: u32 }
struct Spaced { @size(12) a: u32, @align(32) b: mat2x3f, c: vec2h }"""
BODY = np.dtype([("id", "i8"), ("at", "f8", 3), ("mass", "f4"), ("unused", "u1")])


def variable(kind):
    text = f"{STRUCTS}\n@group(0) @binding(0) var<storage, read_write> x: {kind};"
    return Shader(text).bindings["x"]


def test_offsets_follow_the_specification():
    body, spaced = variable("Body").type, variable("Spaced").type
    assert ([field.offset for field in body.fields], body.size) == ([0, 16, 28], 32)
    assert ([field.offset for field in spaced.fields], spaced.size) == ([0, 32, 64], 96)


@pytest.mark.parametrize(
    ("size", "value"),
    [
        ("-7 / 2 + 10", 7),
        ("-7 % 4 + 10", 7),
        ("max(G.size.y, 2u) << 1u", 12),
        ("u32(ceil(log2(f32(N))))", 7),
        ("array(3, 5)[1] * (vec2(2, 3) * 2).yx.x", 30),
        ("select(1, 2, N > 64)", 2),
        ("~0u >> 28u", 15),
        ("countOneBits(0xFFu)", 8),
    ],
)
def test_sizes_are_worked_out(size, value):
    shader = Shader(
        "struct Grid { size: vec2u } const G = Grid(vec2(4, 6)); override N: u32;"
        f"@compute @workgroup_size({size}) fn main() {{}}"
    )
    assert EntryPoint(shader, None, {"N": 100}).workgroup_size == (value, 1, 1)


@pytest.mark.parametrize(
    ("kind", "shape", "dtype"),
    [
        ("array<f32>", (3, 5), "f4"),
        ("array<vec4f>", (8,), "f4"),
        ("array<vec4f>", (3, 8), "f4"),
        ("array<vec3f>", (5, 4), "f4"),
        ("array<array<f32, 3>>", (5, 3), "f4"),
        ("array<mat2x2f>", (5, 2, 2), "f4"),
        ("array<mat3x3f>", (5, 3, 4), "f4"),
        ("array<array<vec2f, 3>>", (5, 6), "f4"),
        ("array<Spot>", (5, 4), "f4"),
        ("array<atomic<i32>, 6>", (2, 3), "i4"),
        ("array<u32>", (3, 5, 4), "u1"),
        ("array<vec2f>", (5,), "c8"),
        ("array<f16>", (6,), "f2"),
        ("array<f64>", (3,), "f8"),
        ("Size", (3,), "u4"),
        ("Size", (4,), "u4"),
    ],
)
def test_a_plain_array_is_its_bytes(kind, shape, dtype):
    host = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    assert pack(variable(kind), host).data.tobytes() == host.tobytes()


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("array<vec3f>", np.zeros((4, 3), "f4"), "takes 16 bytes"),
        ("array<vec3f>", np.zeros((1, 3), "f4"), "takes 16 bytes"),
        ("array<vec3f>", [[1, 2, 3]] * 4, "takes 16 bytes"),
        ("array<vec4f>", np.zeros((4, 4, 3), "f4"), "takes 16 bytes"),
        ("array<vec4f>", np.zeros((6, 2), "f4"), "takes 16 bytes"),
        ("array<mat3x3f>", np.zeros((4, 4, 3), "f4"), "takes 16 bytes"),
        ("array<array<f32, 4>, 8>", np.zeros((4, 8), "f4"), "takes 16 bytes"),
        ("array<vec4f>", np.zeros(6, "f4"), "whole elements"),
        ("array<f32, 4>", np.zeros(3, "f4"), "has 12 bytes"),
        ("array<f32, 4>", np.zeros(5, "f4"), "has 20 bytes"),
        ("array<u32>", np.zeros(3, "i4"), "holds int32"),
        ("array<f32>", np.zeros(3, "i8"), "holds int64"),
        ("array<i32>", np.zeros(3, "f8"), "holds float64"),
        ("array<f32>", np.zeros(4, "u1"), "holds uint8"),
        ("array<u32>", np.zeros(5, "u1"), "packed several to a word"),
        ("array<u32>", np.array(["a"]), "holds <U1"),
        ("array<Body>", np.zeros((2, 8), "f4"), "mix f32 and u32"),
        ("array<i32>", np.array([[0, 2**31]]), r"2147483648 at \[0, 1\], which does not fit"),
        ("array<u32>", np.array([-1]), "does not fit in uint32"),
        ("array<f32>", np.array([np.inf, 1e39]), r"at \[1\]"),
        ("array<i32>", [1, 2.5], "2.5"),
        ("array<i32>", [[1], [2, 3]], "differ in length"),
        ("u32", 2**70, "64 bits"),
        ("Size", 3, "single number"),
        ("Size", {"w": 1, "h": 2}, "no field `d`"),
        ("Size", {"w": 1, "h": 2, "d": 3, "dd": 4}, "did you mean 'd'"),
        ("Body", {"mass": 1, "at": (1, 2), "id": 0}, r"shape \(2,\) where \(3,\)"),
        ("array<Size>", np.zeros(2, [("w", "u4"), ("h", "i4"), ("d", "u4")]), "`h` holds int32"),
    ],
)
def test_misfits_are_layout_findings_at_the_declaration(kind, value, message):
    with pytest.raises(LayoutError, match=message) as caught:
        pack(variable(kind), value)
    (finding,) = caught.value.findings
    assert (finding.kind, finding.array, finding.lines) == ("layout", "x", (4,))


@pytest.mark.parametrize("value", [np.zeros((0, 4), "f4"), [], None, "text"])
def test_nothing_to_bind(value):
    with pytest.raises(BindingError, match=r"`x` (is empty|got a)"):
        pack(variable("array<f32>"), value)


def test_conversions_keep_values():
    assert pack(variable("array<u32>"), np.array([True, False])).data.view("u4").tolist() == [1, 0]
    assert pack(variable("array<f32>"), np.array([3], ">f4")).data.view("f4").tolist() == [3]
    assert pack(variable("array<f32>"), [[1, 2]]).data.view("f4").tolist() == [1, 2]
    assert pack(variable("i32"), -5).data.view("i4").tolist() == [-5]


def test_records_and_dicts_are_padded():
    records = np.array([(7, (1, 2, 3), 0.5, 0), (8, (4, 5, 6), 1.5, 0)], BODY)
    rows = [{name: row[name] for name in ("id", "at", "mass")} for row in records]
    for value in (records, rows, {name: records[name] for name in rows[0]}):
        words = pack(variable("array<Body>"), value).data.view("f4").reshape(2, 8)
        assert words[1, :7].tolist() == [1.5, 0, 0, 0, 4, 5, 6]
        assert words[:, 7].view("u4").tolist() == [7, 8]
    queue = pack(variable("Queue"), {"count": 0, "items": [[1, 2], [3, 4]]})
    assert queue.data.view("f4").tolist() == [0, 0, 1, 2, 3, 4]


def changed(kind, value, word, dtype="f4"):
    packed = pack(variable(kind), value)
    data = packed.data.copy()
    data.view(dtype)[word] = 9
    packed.write_back(data)
    return value


def test_only_changed_cells_are_written_back():
    assert changed("array<f32>", np.full((2, 2), 0.1).T, 1).tolist() == [[0.1, 9], [0.1, 0.1]]
    assert changed("array<f32>", [[0.1, 0.1], [0.1, 0.1]], 2) == [[0.1, 0.1], [9, 0.1]]
    assert changed("array<Body>", np.zeros(2, BODY), 13)["at"].tolist() == [[0, 0, 0], [0, 9, 0]]
    assert changed("Queue", {"count": 0, "items": [[1, 2]]}, 0, "u4")["count"] == 9
    assert changed("array<Spot>", [{"at": [0, 0, 0]}], 2) == [{"at": [0, 0, 9]}]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("u32", 1),
        ("array<u32>", (1, 2)),
        ("array<u32>", np.broadcast_to(np.uint32(1), 2)),
        ("array<u32>", np.zeros(2, bool)),
    ],
)
def test_a_result_with_nowhere_to_go_is_an_error(kind, value):
    with pytest.raises(BindingError, match="The kernel wrote `x`"):
        changed(kind, value, 0, "u4")
