"""What a run of inference produced, and how its variables and draws are looked up."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np

from ppl.data.element_names import element_names, offset_of
from ppl.errors import LimitError, UsageError, suggestion
from ppl.quick_dataclass import dataclass
from ppl.variables import Marginals, Step, Variable, interval_ends, quantile_levels

DEFAULT_DRAWS = 4000  # as many as four usual chains give
MIN_DEFAULT_DRAWS = 100  # however many elements there are
LARGE_ARRAY = 1 << 25  # values; past this, memory comes before convenience
MAX_PADDING = 1 << 28  # values that an array may hold for elements that are not reported


@dataclass(kw_only=True, eq=False, repr=False)
class Record:
    """The data of a Posterior. Tables, plots and files are all made from one."""

    method: str
    seed: int
    variables: Sequence[Variable]
    draws: Mapping[str, np.ndarray] | None = None  # each (chain, draw, reported elements)
    marginals: Mapping[str, Marginals] | None = None  # exact; they take precedence over draws
    sampler: Callable[[int], Mapping[str, np.ndarray]] | None = None  # n joint draws, one chain
    interval: float | None = None  # the mass of the central interval, if one was asked for
    independent: bool = False
    effective_size: float | None = None  # of resampled draws
    approximate: bool = False
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    plan: Sequence[Step] = ()
    warnings: Sequence[str] = ()
    converged: bool = True
    seconds: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    observed: Mapping[str, tuple[Variable, np.ndarray]] = field(default_factory=dict)
    sampler_stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    # The rows of the elements whose prior shows that they have a mean, if the draws do not.
    confined: Mapping[str, Sequence[int]] = field(default_factory=dict)
    model_text: str = ""
    model_name: str = ""
    group: str = "posterior"  # or "prior" or "posterior_predictive", as ArviZ calls them
    # Of those last two: the data that some variables are new draws of.
    replicated: Mapping[str, tuple[Variable, np.ndarray]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._by_name = {variable.name: variable for variable in self.variables}

    def may_lack_mean(self, variable: Variable) -> np.ndarray:
        """For each reported element."""
        mask = np.full(len(variable.elements), variable.unbounded)
        mask[list(self.confined.get(variable.name, ()))] = False
        return mask

    def keys(self) -> KeysView[str]:
        return self._by_name.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.find(name) is not None

    def __getitem__(self, name: str) -> np.ndarray:
        """The draws of a variable, (chain, draw, *shape), or of an element, (chain, draw)."""
        variable, row = self.locate(name)
        draws = self.flat_draws(variable)
        if row is not None:
            return natural_type(variable, draws[:, :, row])
        if padding(variable, draws) > MAX_PADDING:
            raise LimitError(
                f"`{name}` has {math.prod(variable.shape):,} elements, of which only "
                f"{len(variable.elements):,} have draws; the whole array would not fit in memory",
                hint="ask for single elements, or use to_frame()",
            )
        return natural_type(variable, full_array(variable, draws, variable.fixed))

    def find(self, name: str) -> tuple[Variable, int | None] | None:
        """A variable and, if the name is a reported element's, its row among them."""
        if name in self._by_name:
            return self._by_name[name], None
        variable = self._indexed(name)
        if variable is None:
            return None
        offset = offset_of(variable.axes, name[len(variable.name) + 1 : -1])
        if offset is None:
            return None
        row = int(np.searchsorted(variable.elements, offset))
        return (variable, row) if offset in variable.elements[row : row + 1] else None

    def locate(self, name: str) -> tuple[Variable, int | None]:
        """As `find`, but an unknown name is an error."""
        if not isinstance(name, str):
            raise UsageError(f"expected the name of a variable, found {name!r}")
        if location := self.find(name):
            return location
        hint = "to report a variable of the model, add it to `query`"
        if near := suggestion(name.partition("[")[0], self._by_name):
            hint = f"{near} Or, {hint}"
        variable = self._indexed(name)
        if variable and len(variable.elements):
            first, last = element_names(variable, np.array([0, -1]))
            hint = f"the reported elements lie between `{first}` and `{last}`"
            if first == last:
                hint = f"only `{first}` is reported"
        elif name in self.observed:
            hint = f"`{name}` is observed; predict() draws new values of it"
        raise UsageError(f"`{name}` is not among the reported variables", hint=hint)

    def is_name(self, text: str) -> bool:
        """Whether it is written as a variable, or as one element of a reported one."""
        variable = self._indexed(text)
        if variable is None:
            return text.isidentifier()
        return bool(re.fullmatch(r"\[[\w\s,]*\]", text.removeprefix(variable.name)))

    def _indexed(self, name: str) -> Variable | None:
        """The variable of a name such as `z[3]`. Its own name may hold brackets too."""
        if not name.endswith("]"):
            return None
        stems = (name[:i] for i, character in enumerate(name) if character == "[")
        return next((self._by_name[stem] for stem in stems if stem in self._by_name), None)

    def sample(self, n: int = DEFAULT_DRAWS) -> Self:
        """Give an exact result n new joint draws, in place of any that it has."""
        if self.sampler is None:
            raise UsageError(
                "this result cannot make new draws",
                hint="only an exact result can, and not once it is pickled; run infer() again",
            )
        if not isinstance(n, int | np.integer) or n < 1:
            raise UsageError(f"the number of draws must be a positive integer, found {n!r}")
        self.draws = self.sampler(int(n))
        return self

    def has_draws(self, variable: Variable) -> bool:
        return self.sampler is not None or variable.name in (self.draws or {})

    def flat_draws(self, variable: Variable) -> np.ndarray:
        """(chain, draw, reported elements). An exact result draws them when first asked."""
        if variable.name not in (self.draws or {}) and self.sampler is not None:
            self.sample(default_draws(self.variables))
        if self.draws is None or variable.name not in self.draws:
            raise UsageError(
                f"this result has exact summaries of `{variable.name}`, but no draws",
                hint="call sample() before pickling an exact result",
            )
        return self.draws[variable.name]

    def exact(self, variable: Variable) -> Marginals | None:
        return (self.marginals or {}).get(variable.name)

    @property
    def interval_names(self) -> list[str]:
        """Of its two ends, such as "2.5%" and "97.5%"."""
        levels = np.array(quantile_levels(self.interval))
        return [f"{100 * level:.10g}%" for level in interval_ends(levels)]

    @property
    def draw_shape(self) -> tuple[int, int]:
        """The chains, and the draws in each, that exist so far."""
        first = next(iter((self.draws or {}).values()), None)
        return (0, 0) if first is None else (first.shape[0], first.shape[1])

    @property
    def is_point(self) -> bool:
        return self.draw_shape == (1, 1) and self.method != "exact"

    @property
    def is_markov_chain(self) -> bool:
        """Whether the order of the draws means anything, so that R-hat does."""
        unordered = self.independent or self.effective_size is not None
        return not (unordered or self.is_point or self.method == "exact")


def default_draws(variables: Sequence[Variable]) -> int:
    """How many draws an exact result makes unasked."""
    elements = sum(len(variable.elements) for variable in variables)
    return min(DEFAULT_DRAWS, max(MIN_DEFAULT_DRAWS, LARGE_ARRAY // max(1, elements)))


def padding(variable: Variable, draws: np.ndarray) -> int:
    """How many values filling out the variable's shape would add to its draws."""
    return draws.shape[0] * draws.shape[1] * (math.prod(variable.shape) - len(variable.elements))


def is_sparse(variable: Variable, draws: np.ndarray) -> bool:
    """Whether a file should hold only the reported elements, as with a few cells of a big table."""
    return padding(variable, draws) > max(LARGE_ARRAY, draws.size)


def full_array(variable: Variable, values: np.ndarray, fill: np.ndarray | None) -> np.ndarray:
    """(..., reported elements) as (..., *shape); other elements come from `fill`, or are NaN."""
    leading = values.shape[:-1]
    size = math.prod(variable.shape)
    if len(variable.elements) < size:
        padded = np.empty((*leading, size))
        padded[...] = np.nan if fill is None else np.ravel(fill)
        padded[..., variable.elements] = values
        values = padded
    return values.reshape(leading + variable.shape)


def _fit_int64(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return True
    return bool(((np.abs(values) < 2.0**63) & (values == np.rint(values))).all())


def natural_type(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Booleans as bool and integers as integers, unless some are NaN. Read-only if not a copy."""
    if variable.kind == "real" or not _fit_int64(values):
        typed = values.astype(np.float64, copy=False)
    elif variable.kind == "boolean":
        typed = values.astype(bool, copy=False)
    elif values.dtype.kind in "iu" and values.size > LARGE_ARRAY:
        typed = values
    else:
        typed = values.astype(np.int64, copy=False)  # arithmetic on narrow integers wraps around
    if typed is values:
        typed = values.view()
        typed.flags.writeable = False
    return typed
