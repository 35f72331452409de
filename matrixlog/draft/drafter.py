"""`ml.draft`: a checked GPU function from a CPU function and an example call."""

import html
import inspect
import os
import tempfile
import types
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from matrixlog.check.arguments import Arguments
from matrixlog.check.report import Report
from matrixlog.check.values.reference import without_prints
from matrixlog.draft import summary
from matrixlog.draft.byte_order import byte_orders
from matrixlog.draft.cancellation import cancelling_lines
from matrixlog.draft.compose import Composed, compose
from matrixlog.draft.errors import OUR_FAULT, Declined, FaultyDraft
from matrixlog.draft.files import file_names, write_files
from matrixlog.draft.precision import FEATURES_FOR_DOUBLES, is_double
from matrixlog.draft.verify import Verified, verified
from matrixlog.gpu import device
from matrixlog.loading.functions import load_function, user_code
from matrixlog.model.errors import MatrixlogError
from matrixlog.model.gpu_errors import ShaderError
from matrixlog.program import describe
from matrixlog.program.nodes import Const, HostCall
from matrixlog.program.subject import plain_function
from matrixlog.program.walk import expressions, statements
from matrixlog.render.phrases import count


class Draft:
    """A function's GPU version, which takes the same arguments at any size.

    `wgsl` and `python` are its source, and `report` is the check that it passed.
    """

    def __init__(self, composed: Composed, example: Arguments) -> None:
        self.composed = composed
        self.wgsl, self.python, self.__name__ = composed.wgsl, composed.python, composed.name
        # The host code finds its kernels beside itself, and a check reads its source.
        self._folder = tempfile.TemporaryDirectory(prefix="matrixlog-draft-")
        host, *_ = self.save(self._folder.name)
        try:
            self.function = load_function(host, composed.name).function
        except Exception as error:
            cause = error.__cause__
            if isinstance(cause, ShaderError | SyntaxError):
                raise FaultyDraft(
                    f"The draft does not compile, by a fault of matrixlog: {cause}"
                ) from None
            raise cause or error from None
        self.__wrapped__ = self.function
        self.verified: Verified = verified(
            Arguments(example.cpu, self.function, example.args, example.kwargs),
            float64=composed.float64,
            host_calls=[
                each.at
                for each in statements(composed.lowered.body)
                if isinstance(each, HostCall) and each.target
            ],
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def report(self) -> Report:
        return self.verified.report

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> list[Path]:
        """Write the host code and the kernels. Files that were edited are kept, unless `force`."""
        host, kernels, _ = file_names(self.composed.name)
        return write_files(Path(folder), {host: self.python, kernels: self.wgsl}, force=force)

    def __str__(self) -> str:
        lines = [*summary.listing(self.composed), ""]
        if assumed := summary.assumptions(self.composed):
            lines += [
                "It assumes, and raises DraftError otherwise, that:",
                *(f"  {each}" for each in assumed),
                "",
            ]
        lines.append(str(self.report).rstrip())
        if sizes := self.verified.sizes:
            lines.append(
                f"Values and the access log are also right at {count(len(sizes), 'other size')}."
            )
        return "\n".join([*lines, *self._rounding()])

    def _rounding(self) -> list[str]:
        """What the width of the floats has cost, and what would help."""
        error, lines = self.verified.largest_error, []
        seen = f"The largest error seen is {error:.1e} of its array's peak."
        if self.composed.float64:
            return [f"Doubles keep their 64 bits. {seen}"] if error else []
        if error:
            lines.append(f"Floats are 32-bit. {seen}")
        lines += summary.infinities(self.composed)
        lines += (
            f"Line {line} subtracts one long sum from another, and may lose more digits the "
            "larger the input is."
            for line in cancelling_lines(self.composed.lowered)
        )
        if (lines or self.report.findings) and self._has_doubles():
            lines.append("With --float64, doubles keep all their digits and their range.")
        return lines

    def _has_doubles(self) -> bool:
        every = statements(self.composed.plan.kernels, helpers=True)
        values = (each for stmt in every for each in expressions(stmt))
        return any(is_double(each.type) and not isinstance(each, Const) for each in values)

    def __repr__(self) -> str:
        kernels = count(len(self.composed.launches), "kernel")
        return f"<Draft of {self.composed.name}: {kernels}, {self.report.verdict}>"

    def _repr_html_(self) -> str:
        host, kernels, _ = file_names(self.composed.name)
        folded = (
            f"<details><summary>{html.escape(name)}</summary><pre>{html.escape(source)}</pre></details>"
            for name, source in ((kernels, self.wgsl), (host, self.python))
        )
        return f"<pre>{html.escape(str(self))}</pre>{''.join(folded)}"


class Drafter:
    """`draft` with options, which are kept apart from the drafted function's own keywords.

    With `float64`, doubles stay doubles on the device. Otherwise every float has 32 bits there.
    """

    def __init__(self, *, float64: bool = False) -> None:
        self._float64 = float64

    def draft(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Draft:
        """Write and check a GPU version of `function`, from a call with small arguments.

        The arguments give the types, and are not changed. Raises DraftError, with the line and the
        reason, if the function has no draft that is right for every size and input.
        """
        with without_prints():
            return self.draft_call(Arguments(function, function, args, kwargs))

    def draft_call(self, example: Arguments, name: str = "") -> Draft:
        """`draft`, with a name for the new function. Not public."""
        function = example.cpu
        if isinstance(function, types.MethodType) or plain_function(function) is None:
            raise Declined(
                f"a {type(function).__name__} is not a plain function",
                "Wrap it in one that takes the object as an argument, such as "
                "`def run(model, x): return model.apply(x)`.",
            )
        if self._float64:
            _require(*FEATURES_FOR_DOUBLES)
        with user_code(f"calling {getattr(function, '__name__', 'the function')}"):
            inspect.signature(function).bind(*example.args, **example.kwargs)
        subject = describe(function, example.args, example.kwargs)
        subject = replace(subject, byte_orders=byte_orders(example))
        try:
            composed = compose(subject, name, float64=self._float64)
        except MatrixlogError:
            raise
        except Exception as error:  # It must not pass for a reason to decline.
            raise FaultyDraft(f"Drafting failed with {error!r}. {OUR_FAULT}") from error
        if self._float64 and "atomic<u64>" in composed.wgsl:
            _require("shader-int64-atomic-all-ops")
        return Draft(composed, example)


def _require(*features: str) -> None:
    if missing := [each for each in features if each not in device().features]:
        raise Declined(
            f"this adapter has no {' and no '.join(missing)}, which a draft in doubles needs",
            "Leave out --float64, or choose another adapter.",
        )


def draft(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Draft:
    """Write and check a GPU version of `function`, from a call with small arguments."""
    return Drafter().draft(function, *args, **kwargs)
