"""Prints one kernel: its entry point, and what it needs from the host."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from matrixlog.draft.intervals import LIMITS, is_inside
from matrixlog.draft.plan.editing import arrays_used
from matrixlog.draft.plan.kernels import Kernel, private_shape
from matrixlog.draft.precision import FLOATS, scalar_carrier
from matrixlog.draft.runtime.grid import LANES
from matrixlog.draft.runtime.storage import wgsl_type
from matrixlog.draft.wgsl import atomics, bins, integers, reductions
from matrixlog.draft.wgsl.bodies import Body, indented
from matrixlog.draft.wgsl.code import Code, binary, call, integer
from matrixlog.draft.wgsl.entry_text import EntryText
from matrixlog.draft.wgsl.launch import Field, Launch
from matrixlog.draft.wgsl.module import Binding, Module
from matrixlog.draft.wgsl.names import free_name
from matrixlog.program.build import apply, conjuncts, trips_of, value_of
from matrixlog.program.folds import contest_of
from matrixlog.program.nodes import Array, Assign, Dim, Expr, For, If, Load, Op, Store, Var
from matrixlog.program.proofs.solver import Term
from matrixlog.program.walk import arrays_written, statements, variables_read

_AXIS_NAMES = {1: ("len",), 2: ("rows", "cols")}
_FIXED = """\
// A size that is known when the kernel is compiled, if the launch gave it as an override too.
fn {name}(size: i32, known: i32) -> i32 {{
    return select(size, known, known > 0);
}}"""
_MOST_STEP = 2**19
"""With a greater step, the index of an invocation past a loop's end could leave `i32`."""


class Entry:
    def __init__(self, module: Module, kernel: Kernel, name: str, uniform: str) -> None:
        self.module, self.kernel, self.ranges = module, kernel, module.plan.ranges
        counts = tuple(trips_of(each) for each in kernel.axes)
        self.launch = Launch(kernel, name, counts, uniform)
        self.state = self.ranges.runs[kernel.root].entry
        self.shared: dict[str, Code] = {}
        """The variables of a reduction, which outlive the function that holds the loop's body."""
        self.orders: dict[Assign, Code] = {}
        self.has_while = self.may_fail = False
        self._fields: dict[object, Code] = {}

    def variable(self, variable: Var) -> Code:
        return self.shared.get(variable.name) or self.from_host(variable)

    def from_host(self, variable: Var, carrier: str = "") -> Code:
        """A variable of the host, as it is when the kernel starts."""
        if variable.type.family == "bool":
            return binary(
                self._field(variable.name, variable.name, variable, "u32"), "!=", integer(0)
            )
        if variable.type.family != "int":
            carrier = carrier or scalar_carrier(variable.type)
            return self._field(variable.name, variable.name, variable, carrier)
        term = self.state.values.get(variable.name)
        return self._field(
            variable.name if term is None else term.get_id(),
            variable.name,
            variable,
            carrier or self._width(variable, term),
        )

    def host_value(self, wanted: str, value: Expr, carrier: str = "i32") -> Code:
        """A member of the uniform, for something that the host works out before the launch."""
        return self._field(value, wanted, value, carrier)

    def fixed(self, code: Code) -> Code:
        """A member of the uniform, which a launch may also give as an override."""
        name = code.text.removeprefix(f"{self.launch.uniform}.")
        if name not in self.launch.fields or code.carrier != "i32":
            return code
        override = self.module.name((name, "override"), f"FIXED_{name.upper()}")
        self.module.overrides[override] = f"0; // {name}, if it is small and the launch is large."
        self.launch.fixed[override] = self.launch.fields[name].value
        function = self.module.name("fixed", "fixed")
        self.module.functions[function] = _FIXED.format(name=function)
        return call(function, "i32", code, override)

    def _width(self, variable: Var, term: Term) -> str:
        low, high = LIMITS["i32"]
        interval = self.ranges.intervals(variable, None)
        if is_inside(interval, (low, high)):
            return "i32"
        if term is not None and self.ranges.is_between(term, self.state.when, low, high):
            return "i32"
        return "u64" if interval[1] >= 2**63 else "i64"

    def length(self, array: Array, axis: int) -> Code:
        if array in self.kernel.private:
            return integer(self._private_shape(array)[axis])
        term = self.state.lengths[array][axis]
        if (known := self.ranges.constant(term)) is not None:
            return integer(known)
        # Lengths that are one and the same share a field, under the user's name if there is one.
        for name, value in self.state.values.items():
            if value is not None and value.eq(term) and name in self._host_names:
                return self._field(
                    term.get_id(), name, Dim(array, axis), "i32", Var(name, Dim(array, axis).type)
                )
        label = _AXIS_NAMES.get(array.ndim, [f"shape_{k}" for k in range(array.ndim)])[axis]
        return self._field(term.get_id(), f"{array.name}_{label}", Dim(array, axis), "i32")

    @cached_property
    def _host_names(self) -> set[str]:
        return {
            name for stmt in statements([self.kernel.root]) for name in variables_read(stmt)
        } - self._own

    @cached_property
    def _own(self) -> set[str]:
        return {
            s.target.name if isinstance(s, Assign) else s.index.name
            for s in statements([self.kernel.root])
            if isinstance(s, Assign | For)
        }

    def _field(
        self, key: object, wanted: str, value: Expr, carrier: str, named: Var | None = None
    ) -> Code:
        if (key, carrier) not in self._fields:
            name = free_name(wanted, self.launch.fields)
            self.launch.fields[name] = Field(named or value, carrier)
            self._fields[key, carrier] = Code(f"{self.launch.uniform}.{name}", carrier)
        return self._fields[key, carrier]

    def _private_shape(self, array: Array) -> list[int]:
        shape = private_shape(array, self.kernel, self.ranges)
        assert shape is not None
        return [value_of(each) for each in shape]

    def private_type(self, array: Array) -> str:
        return f"array<{wgsl_type(array.type.dtype)}, {math.prod(self._private_shape(array))}>"

    def array(self, array: Array) -> str:
        module, cells = self.module, wgsl_type(array.type.dtype)
        if array in self.kernel.private:
            name = module.name((array, "private"), array.name)
            module.variables[name] = f"var<private> {name}: {self.private_type(array)};"
            return name
        is_atomic = array in self.kernel.atomics
        # Two names of one array cannot be bound as read-only and as writable in one dispatch.
        aliases = self.ranges.judge.aliases.within(self.kernel.root)
        has_twin = any(
            aliases.may_be_one(array, a) for a in {*arrays_used(self.kernel.body)} - {array}
        )
        wanted = array.name + "_" * (is_atomic and array.name in atomics.VARIABLES)
        name = module.name((array, "read" if has_twin else is_atomic), wanted)
        if is_atomic and not atomics.built_in(array, self.kernel.atomics[array]):
            self.launch.as_words.add(name)
            cells = "u64" if cells == "f64" else "u32"
        binding = module.bindings.setdefault(
            name,
            Binding(
                name, f"array<atomic<{cells}>>" if is_atomic else f"array<{cells}>", "storage, read"
            ),
        )
        if array in arrays_written(self.kernel.body):
            binding.space = "storage, read_write"
        self.launch.arrays[name] = array
        return name

    def atomic_update(self, body: Body, store: Store, term: Expr) -> str:
        array, carrier = store.array, wgsl_type(store.array.type.dtype)
        if carrier in FLOATS:
            value = body.stored(term, array)
        elif store.value.type == array.type and not term.type.can_be_python:
            value = integers.recast(body, body.integer(term), carrier)
        else:
            value = body.stored(term, array)
        return self._atomic(body, store, value)

    def _atomic(self, body: Body, cell: Load | Store, value: Code) -> str:
        array, position = cell.array, body.flat_index(cell)
        if array in self.kernel.bins:
            return f"{call(bins.updater(self, array), '', position, value).text};"
        return self.direct_update(array, position, value)

    def direct_update(self, array: Array, position: Code, value: Code) -> str:
        """An atomic update of the array itself."""
        binding = self.array(array)
        if function := atomics.built_in(array, self.kernel.atomics[array]):
            return f"{function}(&{binding}[{position.text}], {value.text});"
        name = self.module.name((array, "adder"), f"add_to_{binding}")
        self.module.functions[name] = atomics.adder(name, binding, wgsl_type(array.type.dtype))
        return f"{call(name, '', position, value).text};"

    @cached_property
    def atomic_contests(self) -> list[If]:
        found = [(s, contest_of(s)) for s in statements(self.kernel.body) if isinstance(s, If)]
        return [
            s
            for s, c in found
            if c and isinstance(c.winner, Store) and c.winner.array in self.kernel.atomics
        ]

    def atomic_contest(self, body: Body, branch: If) -> Iterator[str]:
        """`if x > a[i]: a[i] = x`, in which the atomic operation makes the comparison."""
        contest = contest_of(branch)
        assert contest and isinstance(contest.winner, Store)
        store, comparison = contest.winner, contest.comparison
        assert isinstance(comparison, Op)
        # The store happens only sometimes, so it is the comparison's own operands that are used.
        load, term = comparison.args[:: -1 if comparison.args[0] == store.value else 1]
        assert isinstance(load, Load)
        lines = [self._atomic(body, load, body.stored(term, store.array))]
        for test in reversed([each for each in conjuncts(branch.test) if each is not comparison]):
            lines = [f"if {body.test(test).text} {{", *indented(lines), "}"]
        yield from lines

    def partial_update(self, stmt: Assign) -> Expr:
        """The value to assign. A share of a sum is not the sum, so it has none of its bounds."""
        for fold in self.kernel.sums:
            if stmt in fold.updates and fold.operator in reductions.IDENTITIES:
                term = fold.updates[stmt].term
                own = reductions.share_of(fold)
                if isinstance(term, Op) and term.meaning == "negative" and fold.operator == "add":
                    (inner,) = term.args
                    if not inner.type.limits or inner.type == own.type:
                        return apply("subtract", own, inner)
                return apply(fold.operator, own, term)
        return stmt.value

    def after_choice(self, stmt: Assign) -> list[str]:
        return [f"{self.orders[stmt].text} = {reductions.ORDER};"] if stmt in self.orders else []

    def count(self, body: Body, loop: For) -> Code:
        """How many iterations a spread loop has."""
        count = trips_of(loop)
        if isinstance(count, Op) and value_of(count) is None:
            return self.host_value(f"{loop.index.name}_count", count)
        return integers.recast(body, body.integer(count), "i32")

    def index(self, body: Body, loop: For, number: Code) -> Code:
        """The index of a spread loop in its iteration of this number, counted from 0."""
        body.at, step = loop.at, value_of(loop.step)
        start = integers.recast(body, body.integer(loop.start), "i32")
        along = number if abs(step) == 1 else binary(integer(abs(step)), "*", number)
        if start.value == 0 and step > 0:
            return along
        return binary(start, "+" if step > 0 else "-", along)

    def bind(self, body: Body, loop: For) -> Code:
        """Makes a spread loop's index a variable of `body`."""
        body.locals[loop.index.name] = Code(body.spelling(loop.index.name), "i32")
        return body.locals[loop.index.name]

    def indices(self, body: Body, **numbers: Code) -> tuple[list[str], Code | None]:
        """The lines that work out the loops' indices, and the test for being past the end.

        `numbers` has the iteration's number along x, y or z, where that is not the invocation's.
        """
        lines, outside = [], None
        for loop in [] if self.kernel.is_single else self.kernel.loops:
            axis = "xyz"[self.kernel.axes.index(loop)]
            number = numbers.get(axis) or Code(f"i32(id.{axis})", "i32")
            value, step = self.index(body, loop, number), value_of(loop.step)
            index = self.bind(body, loop)
            lines.append(f"let {index.text} = {value.text};")
            if abs(step) > _MOST_STEP:
                past = binary(number, ">=", self.count(body, loop))
            else:
                stop = integers.recast(body, body.integer(loop.stop), "i32")
                past = binary(index, ">=" if step > 0 else "<=", stop)
            outside = past if outside is None else binary(outside, "||", past)
        return lines, outside

    def workgroup(self, axes: int, **options: object) -> tuple[int | str, ...]:
        """The sides of a workgroup. With several axes or any option, the host fits them."""
        self.launch.grid = options if axes > 1 or options else None
        return (LANES,) if axes == 1 else ("LANES_X", "LANES_Y", "LANES_Z")[:axes]

    def print(self, form: Callable[["Entry"], EntryText]) -> Launch:
        """Adds the kernel to the module. `form` may be called twice, and the last text counts."""
        functions = dict(self.module.functions)
        text = form(self).text(self.launch.entry)
        if self.has_while and self.module.can_fail(text):
            self.may_fail, self.module.functions = True, functions
            text = form(self).text(self.launch.entry)
        launch = self.launch
        self.module.entries.append(text)
        if launch.fields:
            struct = self.module.name(
                (launch.entry, "struct"), launch.entry.title().replace("_", "")
            )
            members = [f"{name}: {each.carrier}," for name, each in launch.fields.items()]
            self.module.structs.append("\n".join([f"struct {struct} {{", *indented(members), "}"]))
            self.module.bindings[launch.uniform] = Binding(launch.uniform, struct, "uniform")
        has_memory = self.module.uses_workgroup_memory(text)
        return replace(launch, has_while=self.has_while, has_workgroup_memory=has_memory)
