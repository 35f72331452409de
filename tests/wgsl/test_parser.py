from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matrixlog.model.gpu_errors import LimitError, ShaderError
from matrixlog.wgsl import syntax as s
from matrixlog.wgsl.entry import EntryPoint
from matrixlog.wgsl.lexer import Text, tokenize
from matrixlog.wgsl.parser import parse
from matrixlog.wgsl.shader import Shader

CASES = sorted((Path(__file__).parent.parent / "cases").glob("*/good.wgsl"))
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)
EVERYTHING = """
enable f16, subgroups,;
requires pointer_composite_access;
diagnostic(off, derivative_uniformity);
alias Row = array<vec2<f32>, (4 >> 1),>;
struct Pair { @align(16) @size(32) a: Row, b: atomic<u32>, };
@id(3) override gain: f32 = 0x1.8p1f;
const_assert 1 < 2;
var<private> seen = array(1e3, .5, 2., 1f);
@must_use fn pick(p: ptr<function, vec2<i32>>, ) -> @location(0) i32 { return (*p).x - -p.y; }
/* outer /* nested */ still a comment */
@compute @workgroup_size(1, 2,) fn main() {
    var v: vec2<i32>=vec2<i32>(1);;
    v.x >>= 1u; v[1]--; _ = pick(&v);
    switch v.x { case 1, 2,: {} case 3, default {} }
    loop { let k = 1; if k > 2 { break; } else if k < 0 { continue; } else {}
           continuing { break if k >= 1; } }
    for (;;) { break; }
    @diagnostic(off, derivative_uniformity) while false { { discard; } }
}
"""


def expression(text):
    return parse(Text(f"const x = {text};")).declarations[0].value


def shape(node):
    match node:
        case s.Chain():
            tree = shape(node.operands[0])
            for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                tree = (tree, operator, shape(operand))
            return tree
        case s.Parenthesis():
            return shape(node.inner)
        case s.Unary():
            return (node.operator, shape(node.operand))
        case s.Index():
            return (shape(node.base), "[]", shape(node.index))
        case s.Call():
            return [shape(node.callee), *map(shape, node.arguments)]
        case s.Name():
            return {node.name: [*map(shape, node.template)]} if node.template else node.name
    return node.text


def assert_spans_nest(module):
    for node in s.walk(module):
        position = node.start
        for child in sorted(s.children(node), key=lambda child: child.start):
            assert position <= child.start < child.end <= node.end
            position = child.end


def test_every_construct_parses_with_nested_spans():
    shader = Shader(EVERYTHING)
    assert list(shader.declarations) == ["Row", "Pair", "gain", "seen", "pick", "main"]
    assert shader.entries == ["main"]
    assert_spans_nest(shader.module)


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a - b - c * d", (("a", "-", "b"), "-", ("c", "*", "d"))),
        ("a < b || c > d", (("a", "<", "b"), "||", ("c", ">", "d"))),
        ("f(a < b, (c > d))", ["f", ("a", "<", "b"), ("c", ">", "d")]),
        ("a<b<c>>()", [{"a": [{"b": ["c"]}]}]),
        ("a<b << c>()", [{"a": [("b", "<<", "c")]}]),
        ("a[b < c] >= d", (("a", "[]", ("b", "<", "c")), ">=", "d")),
        ("0x1e+2", ("0x1e", "+", "2")),
        ("1e+2", "1e+2"),
    ],
)
def test_precedence_and_templates(text, tree):
    assert shape(expression(text)) == tree


def test_bom_line_ends_and_names_beyond_ascii():
    shader = Shader(
        "\ufeff// Größe\r\nconst 幅 = 3;\r// x\u2028"
        "@group(0) @binding(0) var<storage> données: array<f32, 幅>;"
    )
    assert shader.bindings["données"].line == 3
    assert shader.bindings["données"].type.size == 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fn f() {\n  let x = ;\n}", "k.wgsl:2:11: expected an expression, found `;`"),
        ("fn f() {", "found the end of the source"),
        ("/* /* */", "never closed"),
        ("#include <x>", "unexpected character '#'"),
        ("const a = 1; const a = 2;", "declared twice"),
        ("fn f() { g(); } fn g() { f(); }", "refers to itself"),
        ("// \0", "unexpected character"),
        ("const € = 1;", "not a valid name"),
    ],
)
def test_faults_are_named_with_their_place(text, message):
    with pytest.raises(ShaderError, match=message):
        Shader(text, "k.wgsl")


def chain(line, count):
    return "\n".join(line.format(n + 1, n) for n in range(count))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "fn f() { if a {} " + "else if a {} " * 10_000 + "}", "`else if`"),
        (lambda: "const x = " + "1 + " * 10_000 + "1;", "operators"),
        (lambda: "const x = " + "(" * 10_000 + "1" + ")" * 10_000 + ";", "nest"),
        (lambda: "const x = a" + ".b" * 10_000 + ";", "nest"),
        (lambda: "fn f() " + "{" * 10_000 + "}" * 10_000, "nest"),
        (lambda: " " * (5 << 20), "characters"),
        (lambda: "const c0 = 1;" + chain("const c{} = c{};", 500), "chain"),
        (lambda: "fn f0() {}" + chain("fn f{0}() {{ f{1}(); f{1}(); }}", 40), "inlined"),
        (lambda: "@compute @workgroup_size(1) fn f() { var a: array<f32, 1000000>; }", "holds"),
    ],
)
def test_what_would_crash_a_driver_is_refused(make, message):
    with pytest.raises(LimitError, match=message):
        EntryPoint(Shader(make()), None, {})


TREES = st.recursive(
    st.sampled_from(["a", "größe", "_b1", "7u", "0x1F", "2.5e-3f", "true"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", "*", "<", ">", ">=", "<<", ">>", "&&"]), inner),
        st.tuples(st.sampled_from("-!~"), inner),
        st.tuples(inner, st.just("[]"), inner),
        st.lists(inner, max_size=3).map(lambda arguments: [{"vec3": ["f32"]}, *arguments]),
    ),
)


def written(tree, gap):
    match tree:
        case str():
            return tree
        case list():
            return f"vec3<{gap}f32>({', '.join(written(each, gap) for each in tree[1:])})"
        case (operator, operand):
            return f"({operator}{gap}{written(operand, gap)})"
        case (base, "[]", index):
            return f"({written(base, gap)})[{written(index, gap)}{gap}]"
    return f"({written(tree[0], gap)}{gap}{tree[1]}{gap}{written(tree[2], gap)})"


@SEEDED
@given(TREES, st.sampled_from(["", " ", "\r\n", " /* < /* ; */ */ ", " // >\n"]))
def test_a_written_tree_parses_back(tree, gap):
    assert shape(expression(written(tree, gap))) == tree


@SEEDED
@given(st.data())
def test_damaged_source_parses_or_gets_a_shader_error(data):
    text = data.draw(st.sampled_from([EVERYTHING, *(path.read_text() for path in CASES)]))
    words = [token.text for token in tokenize(Text(text))]
    for _ in range(data.draw(st.integers(1, 3))):
        where = data.draw(st.integers(0, len(words) - 1))
        words[where] = data.draw(st.sampled_from(words) | st.text(max_size=2))
    try:
        module = Shader(" ".join(words)).module
    except ShaderError as error:
        assert str(error).startswith("<wgsl>:")
    else:
        assert_spans_nest(module)
