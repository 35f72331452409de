"""The table of rules, and how one is applied."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from matrixlog.tracer.rules.call import Call
from matrixlog.tracer.rules.opaque import opaque_after
from matrixlog.tracer.tape import Tagged

Rule = Callable[[Call], Tagged]
"""Makes the call, and gives its result with a tag."""
Follower = Callable[[Call], int]
"""Gives the tag of `call.result`, once the call has been made."""
_Rule = TypeVar("_Rule", bound=Rule)
_Follower = TypeVar("_Follower", bound=Follower)

FUNCTIONS: dict[int, Rule] = {}
"""By the `id` of a function, since not all that can be called can be hashed."""
METHODS: dict[tuple[type, str], Rule] = {}


def instead(*functions: Any) -> Callable[[_Rule], _Rule]:
    """Register a rule for functions, and for methods given as `(type, "name name ...")`."""

    def register(rule: _Rule) -> _Rule:
        for function in functions:
            if isinstance(function, tuple):
                METHODS.update({(function[0], name): rule for name in function[1].split()})
            else:
                FUNCTIONS[id(function)] = rule
        return rule

    return register


def after(names: str, *others: Any) -> Callable[[_Follower], _Follower]:
    """Register a follower for these names of NumPy, as functions and as methods of arrays."""
    keys = list(others)
    for name in names.split():
        *path, last = name.split(".")
        # Not every release of NumPy has every function.
        if function := getattr(functools.reduce(getattr, path, np), last, None):
            keys.append(function)
        if not path and callable(getattr(np.ndarray, name, None)):
            keys.append((np.ndarray, name))

    def register(follower: _Follower) -> _Follower:
        instead(*keys)(functools.partial(apply_rule, follower))
        return follower

    return register


def apply_rule(follower: Follower, call: Call) -> Tagged:
    rt, site, has_array = call.rt, call.site, False
    for value, _ in call.pairs():
        for array in value if isinstance(value, list | tuple) and len(value) < 64 else [value]:
            if isinstance(array, np.ndarray):  # Before the call can change it or return a view.
                rt.memory.shadow(array, site)
                has_array = True
    result = call.run()
    try:
        tag = follower(call)
    except (TypeError, ValueError, IndexError, NotImplementedError):
        # A form of the call that the rule does not cover. Like any gap, it is reported.
        tag = opaque_after(call)
    else:
        tag = rt.contents.load(site, result, tag, call.rest())
    if has_array or isinstance(result, np.ndarray):
        rt.tape.bulk = rt.tape.size
    return result, tag
