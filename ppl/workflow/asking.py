"""Which question a call to `infer` asks, when it is not the plain posterior."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ppl.bind.problem import Problem
from ppl.errors import UsageError
from ppl.inference.answer import Settings
from ppl.results.posterior import Posterior


def ask(
    problem: Problem,
    settings: Settings,
    filter: bool | str,
    path: bool,
    what_if: Mapping[str, Any] | None,
    init: Any,
) -> Posterior:
    given = {"--filter": filter, "--path": path, "--what-if": what_if, "--init": init is not None}
    named = [option for option, value in given.items() if value]
    if len(named) > 1:
        raise UsageError(f"{named[0]} cannot be combined with {named[1]}", hint="leave one out")
    if filter:
        from ppl.workflow.filter.filtering import filtered

        return filtered(problem, settings, filter if isinstance(filter, str) else None)
    if what_if:
        from ppl.workflow.counterfactual.what_if import counterfactual

        return counterfactual(problem, what_if, settings)
    from ppl.workflow.viterbi import most_probable_path

    return most_probable_path(problem, settings)
