"""The planner's rules by name. Any can be switched off, which changes the speed but not the
answer."""

from __future__ import annotations

from collections.abc import Collection

from ppl.errors import UsageError, suggestion

RULES = (
    "prune",
    "sums",
    "sum_out",
    "seldom",
    "integrate",
    "cholesky",
    "conjugate",
    "bounds",
    "non_centre",
    "labels",
    "jump",
    "exact",
)


def check_rules(off: Collection[str]) -> frozenset[str]:
    for name in off:
        if name not in RULES:
            hint = suggestion(name, RULES) or f"the rules are {', '.join(RULES)}"
            raise UsageError(f"there is no planner rule `{name}`", hint=hint)
    return frozenset(off)
