"""Rewrites statements."""

import ast
from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass

from matrixlog.model.recording import TEST
from matrixlog.tracer.loops import BATCH, END
from matrixlog.tracer.rewrite.assignments import AssignmentWriter
from matrixlog.tracer.rewrite.liveness import Liveness, Names, assigned, jumps, own_nodes, read
from matrixlog.tracer.rewrite.skipped import cell_writes, reads_memory
from matrixlog.tracer.rewrite.writer import Arm, LoopFacts, Value, Write, tag_name, tuple_code


@dataclass(frozen=True)
class _OpenLoop:
    """A loop whose body is being written."""

    node: ast.For | ast.While
    site: int
    reached: str
    """The name of the generated variable for the branch that lets the next iteration run."""
    entry: str
    """The name of the generated variable that keeps `$c` as it was when the iteration began."""
    depth: int
    """How many blocks were open outside the body."""


class StatementWriter(AssignmentWriter, ABC):
    """The layer of the writer that emits statements."""

    liveness: Liveness
    logs: list[str]
    """The names of the generated variables that hold a `LoopLog` while its loop runs."""
    stored: Sequence[ast.expr]
    """All the subscripts that the function assigns."""
    _loops: tuple[_OpenLoop, ...] = ()
    _following: tuple[Sequence[ast.stmt], ...] = ()
    """For each open block, the statements after the current one."""

    def statements(self, body: Sequence[ast.stmt], loop: _OpenLoop | None = None) -> None:
        """Emit a block. `loop` is given if the block is that loop's whole body."""
        outer = self._following
        for position, node in enumerate(body):
            self._following = (*outer, body[position + 1 :])
            with self.at(node):
                self.begin_statement(node)
                self._statement(node)
                if loop and jumps([node]) & {ast.Break, ast.Return}:
                    self.emit(f"{loop.reached} = $c")
        self._following = outer

    def _statement(self, node: ast.stmt) -> None:
        """Hand a statement to the method for its kind. Imports and classes are kept as they are."""
        match node:
            case ast.Expr(ast.Subscript() | ast.Attribute() | ast.Name()):
                # It is only evaluated to see whether it raises.
                tag = self.value(node.value).tag
                self.emit(f"if {tag}: $node({self.site('contains')}, {tag}, 0, 0, -1, True)")
            case ast.Expr(ast.Call(ast.Attribute(attr="append") as method, [item], []) as call) if (
                not isinstance(item, ast.Starred)
            ):
                function, value = self.value(method), self.value(item)
                self.end_statement(("item", value))
                with self.at(call):
                    self.call(function, [value])
            case ast.Expr():
                self.emit(self.value(node.value).code)
                self.end_statement()
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target, value=ast.expr()):
                assert node.value
                self.assignment(target, node.value)
            case ast.Assign():
                value = self.hold(self.value(node.value))
                self.assign_all([(target, value) for target in node.targets])
            case ast.AugAssign():
                self.augmented(node)
            case ast.Delete():
                self.delete(node.targets)
            case ast.If():
                self._if(node)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Continue():
                self._continue(self._loops[-1])
            case ast.Return():
                value = self.value(node.value) if node.value else Value("None")
                self.end_statement((f"{self.routine.name}()", value))
                self.hand_back(value)
                with self.block("if $c != $frame.control"):
                    self.merge_cells([*(loop.node for loop in self._loops[:1]), *self._rest(0)])
                self.emit(f"return {value.code}")
            case ast.Raise():
                parts = [self.message(part).code for part in (node.exc, node.cause) if part]
                self.emit("$rt.raised = $c")
                self.emit("raise " + " from ".join(parts))
            case ast.Assert():
                test = self.value(node.test)
                with self.block(f"if not {test.code}"):
                    self.emit(f"$rt.raised = $join({self.site('join')}, $c, {test.tag})")
                    self.emit(
                        "assert False" + (f", {self.message(node.msg).code}" if node.msg else "")
                    )
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.With():
                self._with(node.items, node.body)
            case ast.FunctionDef():
                decorators = [self.value(decorator) for decorator in node.decorator_list]
                function = self.function(node)
                for decorator in reversed(decorators):
                    function = self.call(decorator, [function])
                self.assign(ast.Name(node.name, ast.Store()), function)
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign() | ast.Pass():
                pass  # Declarations are made at the top of the function.
            case ast.Break():
                self.emit("break")
            case _:
                self.emit_verbatim(node)
                if captured := sorted(read(node) & self.tagged - assigned([node])):
                    with self.block(f"if {' or '.join(map(tag_name, captured))}"):
                        self.unfollowed("a local class that uses a variable", Value("None"))
                for name in assigned([node]) & self.tagged:
                    self.emit(f"{tag_name(name)} = 0")

    def _if(self, node: ast.If) -> None:
        """Emit an `if`. Each arm first merges the cells that the other would have written."""
        test = self.value(node.test)
        self.end_statement((TEST, test))
        decider, saved = self.truth(test), self.save_control()
        with self.at(node.test):
            self.branch(test, decider)
        arms = (f"if {test.code}", node.body, node.orelse), ("else", node.orelse, node.body)
        # An arm that does not jump away is the only way to the code after one that does.
        blocks = [
            [*taken, *(self._rest(self._jump_depth(other)) if _ends_in_jump(other) else ())]
            for _, taken, other in arms
        ]
        for (header, taken, other), mark in zip(arms, self._watch(blocks, node.test), strict=True):
            with self.block(header):
                self.emit(mark)
                with self.block(f"if {decider}"):
                    self.merge_cells(other, instead=taken)
                self.statements(taken)
        body = [*node.body, *node.orelse]
        self._rejoin(saved, assigned(body) & self.liveness.after[node], bool(jumps(body)))

    def _rest(self, depth: int) -> list[ast.stmt]:
        """The statements after the current one, in the open blocks from number `depth` inwards."""
        return [node for block in reversed(self._following[depth:]) for node in block]

    def _jump_depth(self, block: Sequence[ast.stmt]) -> int:
        """The outermost of the open blocks whose rest is skipped by the jump that ends `block`."""
        return 0 if isinstance(block[-1], ast.Return) else self._loops[-1].depth

    def _watch(self, blocks: Sequence[Sequence[ast.stmt]], test: ast.expr | None) -> list[str]:
        """Have the run note which of two alternative blocks it enters, if they write anything.

        Returns the code to start each block with. `test` is what chooses between them.
        """
        writes = [self._writes(block, test) for block in blocks]
        if not any(writes):
            return ["pass"] * len(blocks)
        first = len(self.routine.sites)
        marks = [f"$ran({self.site('branch')})" for _ in blocks]
        self.routine.arms += [Arm(first + k, first + 1 - k, own) for k, own in enumerate(writes)]
        return marks

    def _writes(self, block: Sequence[ast.stmt], test: ast.expr | None) -> tuple[Write, ...]:
        """The writes in a block that could tie together the iterations of a loop around it.

        A loop is left out if `test`, which guards the block, is the same in all its iterations.
        """
        always = test is None or reads_memory(test)
        loops = [x for x in self._loops if always or read(test) & assigned([x.node])]
        outside = always or bool(read(test) & (self.tagged | self.unit.changing_globals))
        sites = tuple(loop.site for loop in loops)
        writes = [Write(*write, sites, outside) for write in cell_writes(block, self.stored)]
        for node in own_nodes(block):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                live = [x.site for x in loops if node.id in self.liveness.at_head[x.node]]
                writes.append(Write(node.lineno, "", tuple(live), node.id in self.shared))
        return tuple(write for write in writes if write.loops or write.is_seen_outside)

    def _rejoin(self, saved: str, changed: Names, may_have_left: bool) -> None:
        """Emit the end of a branch: merge the `changed` variables, and restore `$c` from `saved`.

        If the branch `may_have_left` by `break`, `continue` or `return`, the code after it only
        runs because it did not, so `$c` stays.
        """
        with self.block(f"if $c != {saved}"):
            self.merge_variables(changed)
            if not may_have_left:
                self.emit(f"$c = {saved}")

    def _loop(self, node: ast.For | ast.While) -> None:
        """Emit a `for` or `while`, with the marks that tell its `LoopLog` where each iteration
        begins.

        Both become a `for` over the log's items; those of a `while` are endless.
        """
        log, finished = self.temporary("loop"), self.temporary("finished")
        number, depth = len(self.routine.sites), len(self._following)
        loop = _OpenLoop(node, number, self.temporary("c"), self.temporary("c"), depth)
        self.logs.append(log)
        leaves = jumps(node.body)
        site = self.site("branch")
        variable = ast.unparse(node.target) if isinstance(node, ast.For) else ""
        self.routine.arms.append(Arm(number, number, self._writes(node.body, None)))
        saved = self.save_control()
        item, marked, items = self.result(), self.temporary("marked"), self.temporary()
        source = self.value(node.iter) if isinstance(node, ast.For) else Value("None")
        if isinstance(node, ast.For):
            self.end_statement(("the items", source))
        with self.block(f"if {self._is_short(source, site, log, marked)}"):
            # `LoopLog.open`, inline: a stencil spends a third of its time on its three-step loops.
            self.emit(f"{log}.busy = True; {items} = {source.code}; {loop.reached} = $c")
            self.emit(f"{log}.spans.append({items if source.kind is range else None})")
        with self.block("else"):
            self.emit(f"{log} = None")  # In case opening it raises.
            if isinstance(node, ast.For):
                self.emit(f"{log} = $rt.open_for({site}, {source.code}, {source.tag}, $c)")
            else:
                self.emit(f"{log} = $rt.open_while({site}, $c)")
            self.emit(f"{marked} = {log}.marked if {log}.is_plain else None")
            self.emit(f"{items} = {log}.items; {loop.reached} = {log}.control")
        self.emit(f"{item.tag} = 0; {finished} = False")
        outer, self._loops = self._loops, (*self._loops, loop)
        first_inside = len(self.routine.sites)
        with self.block(f"for {item.code} in {items}"):
            self.emit(f"$c = {loop.reached}")
            if isinstance(node, ast.For):
                self.emit(f"if {marked} is None: {item.tag} = {log}.tag")
                self.emit(f"else: {marked}.append($tape.size)")
                self.assign(node.target, item)
            else:
                self.begin_statement(node.test)
                test = self.value(node.test)
                self.end_statement((TEST, test))
                with self.at(node.test):
                    self.branch(test, self.truth(test))
                self.emit(f"{loop.reached} = $c")
                self.emit(f"if not {test.code}: {finished} = True; break")
            if ast.Continue in leaves:
                self.emit(f"{loop.entry} = $c")
            self.statements(node.body, loop)
            if ast.Continue in leaves:
                with self.block(f"if $c != {loop.entry}"):
                    self._merge_continued(loop)
        with self.block("else"):
            self.emit(f"$c = {loop.reached}; {finished} = True")
        self._loops = outer
        inside, may_leave = range(first_inside, len(self.routine.sites)), leaves - {ast.Continue}
        self.routine.loops[number] = LoopFacts(node.col_offset, variable, bool(may_leave), inside)
        self.emit(f"if {marked} is None: $c = {log}.close({finished}, $c)")
        self.emit(f"else: {marked}.append($tape.size); {marked}.append({END}); {log}.busy = False")
        self.emit(f"{log} = None")
        with self.block(f"if $c != {saved}"):
            self.merge_unreached(node, source.code, finished, self._following[-1])
        if node.orelse:
            with self.block(f"if {finished}"):
                self.statements(node.orelse)
        changed = assigned([node]) & self.liveness.after[node]
        self._rejoin(saved, changed, bool(jumps([node])))

    @staticmethod
    def _is_short(source: Value, site: str, log: str, marked: str) -> str:
        """Code that is true if a loop can be opened inline, without calling the runtime.

        It must run over a short range or constant tuple without tags, and its log must exist, be
        free and have room. The code also sets the variables `log` and `marked`.
        """
        if source.kind not in (range, tuple):
            return "False"
        is_untagged = f"not {source.has_tags}" if source.kind is range else "True"
        is_few = f"-{BATCH} < {source.code}.stop - {source.code}.start < {BATCH}"
        return (
            f"{is_untagged} and {is_few if source.kind is range else True} "
            f"and ({log} := $logs({site})) is not None and not {log}.busy "
            f"and $len({marked} := {log}.marked) < {BATCH}"
        )

    def _continue(self, loop: _OpenLoop) -> None:
        """Emit a `continue`. What the rest of the body would have written depends on the branch to
        it.
        """
        with self.block(f"if $c != {loop.entry}"):
            self.merge_cells(self._rest(loop.depth))
            self._merge_continued(loop)
            if jumps(self._after_first_continue(loop)) - {ast.Continue}:
                self.emit(f"{loop.reached} = $c")
        self.emit("continue")

    def _merge_continued(self, loop: _OpenLoop) -> None:
        """Merge the variables whose assignment a `continue` can skip, and that a later iteration
        reads.
        """
        changed = assigned(self._after_first_continue(loop))
        self.merge_variables(changed & self.liveness.at_head[loop.node])

    @staticmethod
    def _after_first_continue(loop: _OpenLoop) -> Sequence[ast.stmt]:
        """The loop's body from the first statement on that holds a `continue`."""
        body = loop.node.body
        return body[next(i for i, node in enumerate(body) if ast.Continue in jumps([node])) :]

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        """Emit a `try`. A handler runs under a branch on everything that the body had evaluated."""
        saved, first_tag, first_log = self.save_control(), len(self.made_tags), len(self.logs)
        made: list[str] = []
        self.emit_reset(lambda: made, "0")
        marks = [self._watch([[], handler.body], None) for handler in node.handlers]
        self.emit("; ".join(["$rt.raised = 0", *(reached for reached, _ in marks)]))
        with self.block("try"):
            self.statements(node.body)
        # Whatever the body had evaluated may be why it raised.
        made += self.made_tags[first_tag:]
        logs = self.logs[first_log:]
        used = read(*node.body, *(handler.type for handler in node.handlers)) & self.tagged
        causes = made + [tag_name(name) for name in sorted(used)]
        for handler, (_, mark) in zip(node.handlers, marks, strict=True):
            header = "except*" if isinstance(node, ast.TryStar) else "except"
            header += f" {self.unchanged(handler.type)}" if handler.type else ""
            header += f" as {handler.name}" if handler.name else ""
            with self.at(handler), self.block(header):
                self.emit(mark)
                self.close_loops(logs)
                self.emit(f"$c = $rt.caught({self.site('branch')}, {tuple_code(causes)}, $c)")
                self.merge_cells(node.body, instead=handler.body)
                self.statements(handler.body)
        if node.orelse:
            with self.block("else"):
                self.statements(node.orelse)
        if node.finalbody:
            with self.block("finally"):
                self.statements(node.finalbody)
        self._rejoin(saved, assigned([node]) & self.liveness.after[node], bool(jumps([node])))

    def close_loops(self, logs: Sequence[str]) -> None:
        """End the loops that an exception or a `return` left."""
        for log in logs:
            self.emit(f"if {log}: {log}.close(False, 0); {log} = None")

    def _with(self, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
        """Emit a `with`, as one nested block for each context manager."""
        if not items:
            self.statements(body)
            return
        manager, entered, first_log = (
            self.value(items[0].context_expr),
            self.temporary(),
            len(self.logs),
        )
        with self.block(
            f"with $rt.managed({self.site('call')}, {manager.code}, {manager.tag}, $c) as {entered}"
        ):
            if target := items[0].optional_vars:
                self.assign(target, Value(f"{entered}[0]", f"{entered}[1]"))
            self._with(items[1:], body)
        self.close_loops(self.logs[first_log:])


def _ends_in_jump(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Break | ast.Continue | ast.Return)
