"""Keeps the user's names, except those that WGSL or our own helpers have taken."""

import re
from collections.abc import Container

from matrixlog.draft.runtime.faults import KINDS
from matrixlog.draft.wgsl.helpers import HELPERS

_WORDS = """
alias break case const const_assert continue continuing default diagnostic discard else enable false
fn for if let loop override requires return struct switch true var while NULL Self abstract active
alignas alignof as asm asm_fragment async attribute auto await become binding_array cast catch class
co_await co_return co_yield coherent column_major common compile compile_fragment concept const_cast
consteval constexpr constinit crate debugger decltype delete demote demote_to_helper do dynamic_cast
enum explicit export extends extern external fallthrough filter final finally friend from fxgroup
get goto groupshared highp impl implements import inline instanceof interface layout lowp macro
macro_rules match mediump meta mod module move mut mutable namespace new nil noexcept noinline
nointerpolation non_coherent noncoherent noperspective null nullptr of operator package packoffset
partition pass patch pixelfragment precise precision premerge priv protected pub public readonly ref
regardless register reinterpret_cast require resource restrict self set shared sizeof smooth snorm
static static_assert static_cast std subroutine super target template this thread_local throw trait
try type typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual
volatile wgsl where with writeonly yield
"""
_PREDECLARED = """
array atomic bool f32 f64 i32 i64 u32 u64 vec2 vec2f vec3 vec3u abs acos asin atan atan2 bitcast
ceil cos cosh inverseSqrt degrees exp exp2 extractBits floor log log2 max min pow radians round
select sign sin sinh sqrt tan tanh trunc storage uniform read read_write private workgroup
"""
_OURS = "fault failed id lane reach inside group iteration invocations workgroups"

RESERVED = {*f"{_WORDS} {_PREDECLARED} {_OURS}".split(), *KINDS, *HELPERS}


def free_name(wanted: str, *taken: Container[str]) -> str:
    """A valid WGSL name like `wanted` that is in none of the collections."""
    plain = re.sub(r"[^A-Za-z0-9_]", lambda found: f"u{ord(found[0]):x}", wanted.strip())
    stem = plain.lstrip("_") if plain.startswith("__") or plain == "_" else plain
    stem = stem if stem and not stem[0].isdigit() else f"value{stem}"
    name, number = stem + "_" * (stem in RESERVED), 1
    while any(name in each for each in taken):
        number += 1
        name = f"{stem}_{number}"
    return name


def comment_text(text: str) -> str:
    """The user's text on one line. WGSL ends a comment at more characters than Python does."""
    return "".join(each if each.isprintable() else " " for each in text).strip()
