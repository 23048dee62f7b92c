"""The relations that have a `~`, as ppl statements."""

from __future__ import annotations

import numpy as np

from ppl.bugs.bugs_tree import Bounds, Stochastic, spelling
from ppl.bugs.censoring import Body, CensoringInterval, bands, branches, literal
from ppl.bugs.data_queries import DataQueries
from ppl.bugs.expression_lowering import named
from ppl.bugs.formulas import formula
from ppl.bugs.name_roles import is_element
from ppl.bugs.vocabulary import FAMILIES, OBSERVABLE, BugsFamily, canonical
from ppl.errors import ModelError, SourceWarning, Span
from ppl.graph.symbol_table import base_name, indices_of
from ppl.syntax import tree

SUMS = ("dsum", "sum")


class Stochastics:
    """Lowers each `~`, and gathers the inputs and warnings that this gives rise to."""

    def __init__(self, queries: DataQueries, computed: set[str], drawn: bool) -> None:
        """`computed` names take their observed values from `<-`. With `drawn`, none is observed."""
        self.queries = queries
        self.expressions = queries.expressions
        self.names = queries.names
        self.computed = computed
        self.drawn = drawn
        self.inputs: list[tree.Data] = []
        self.warnings: list[SourceWarning] = []
        self.has_auxiliaries = False  # are there variables that the user did not write?
        self.assigned: set[str] = set()  # names whose `~` has become `=`, and that take no data
        self.evidence: dict[Stochastic, Stochastic] = {}  # an observed function of each variable
        for relation in self.names.loops:
            if isinstance(relation, Stochastic) and self._is_evidence(relation):
                hidden = self._argument_of(relation)
                if hidden is not None:
                    self.evidence[hidden] = relation

    def _is_evidence(self, relation: Stochastic) -> bool:
        """Whether it is a function whose every value is observed."""
        name = relation.name
        observed = self.names.is_complete(name) or name in self.computed
        return relation.distribution.name in OBSERVABLE and observed and not self.drawn

    def _argument_of(self, evidence: Stochastic) -> Stochastic | None:
        """The relation that defines just the elements that an observed function constrains."""
        call = evidence.distribution
        summed = call.name in SUMS
        candidates = call.args[::-1] if summed else call.args[:1]
        for arg in candidates:
            name = base_name(arg) or ""
            if summed and (name in self.names.supplied or name in self.computed):
                continue
            # The other arguments must not need it, or the rewritten statement would read itself.
            others = [other for other in call.args if other is not arg]
            if any(self.names.may_read(other, arg) for other in others):
                continue
            for relation in self.names.defining.get(name, ()):
                if (
                    isinstance(relation, Stochastic)
                    and spelling(relation.target) == spelling(arg)
                    and self._can_absorb(relation, evidence)
                ):
                    return relation
        return None

    def _can_absorb(self, latent: Stochastic, evidence: Stochastic) -> bool:
        """Whether an observed function can be written into the statement of its argument."""

        def loops_of(relation: Stochastic) -> list[tuple[str, str]]:
            return [(loop.name, spelling(loop.over)) for loop in self.names.loops[relation]]

        if latent in self.evidence or loops_of(latent) != loops_of(evidence):
            return False
        function = evidence.distribution.name
        if latent.bounds is not None and (function not in SUMS or latent.bounds.kind != "T"):
            return False
        return _has_cdf(latent) and not (function == "dround" and _is_discrete(latent))

    def lower(self, relation: Stochastic) -> Body:
        call = relation.distribution
        loops = self.names.loops[relation]
        bounds = relation.bounds
        target = self.expressions.target(relation.target, loops)
        if call.name in OBSERVABLE:
            if bounds is not None:
                raise _bounds_refused(relation, bounds)
            return self._function(relation, target)
        family, parts = self.expressions.distribution(call, loops)
        if bounds and (family.rank or family.mixing):
            raise _bounds_refused(relation, bounds)
        if not family.rank:
            target = self.expressions.target(relation.target, loops, filling=True)
        if family.mixing:
            return self._mixture(relation, target, family, parts)
        if canonical(call.name) == "ddirch" and self.queries.has_zero(call.args[0], loops):
            return self._sparse_dirichlet(relation, target, parts["alpha"])
        sample = tree.Sample(relation.span, target, formula(family.formula, call.span, **parts))
        body = self._bounded(relation, sample, family.discrete)
        if relation in self.evidence:
            assert isinstance(body[0], tree.Sample)
            return self._constrained(self.evidence[relation], body[0], relation)
        return body

    def _auxiliary(
        self, relation: Stochastic, target: tree.Expression, role: str
    ) -> tree.Expression:
        """A new variable, with an element for each pass of the relation."""
        self.has_auxiliaries = True
        span = target.span
        name = tree.Name(span, self.names.fresh(f"{relation.name}.{role}"))
        indices = tuple(
            index.first if isinstance(index, tree.Range) else index
            for index in indices_of(target)
            if not isinstance(index, tree.Everything)
        )
        return tree.Index(span, name, indices) if indices else name

    def _mixture(
        self,
        relation: Stochastic,
        target: tree.Expression,
        family: BugsFamily,
        parts: dict[str, tree.Expression],
    ) -> Body:
        w = self._auxiliary(relation, target, "mixing")
        span = relation.distribution.span
        return (
            tree.Sample(relation.span, w, formula(family.mixing or "", span, **parts)),
            tree.Sample(relation.span, target, formula(family.formula, span, w=w, **parts)),
        )

    def _sparse_dirichlet(
        self, relation: Stochastic, target: tree.Expression, alpha: tree.Expression
    ) -> Body:
        """Normalised gamma variables, of which those with no weight are left out."""
        g = self._auxiliary(relation, target, "gamma")
        span = relation.distribution.span
        gammas = formula("Gamma(alpha + (alpha == 0), 1)", span, alpha=alpha)
        shares = formula("normalize(g * (alpha > 0))", span, g=g, alpha=alpha)
        return tree.Sample(relation.span, g, gammas), tree.Assign(relation.span, target, shares)

    def _bounded(self, relation: Stochastic, sample: tree.Sample, discrete: bool) -> Body:
        """T(,) truncates and C(,) censors. I(,) censors data, and restricts a prior."""
        bounds = relation.bounds
        loops = self.names.loops[relation]
        name = relation.name
        if bounds is None or not (written := list(bounds.children())):
            return (sample,)
        lower, upper = (
            end and self.expressions.lower(end, loops).node for end in (bounds.lower, bounds.upper)
        )
        interval = CensoringInterval(bounds.span, lower, upper)
        if self._closes_circle(relation):
            return _flat_within(sample, interval)
        fixed = self.names.are_fixed(written, loops)
        is_observed = name in self.names.supplied or name in self.computed
        restricts_prior = bounds.kind == "I" and not is_observed
        # With fixed bounds and parameters, the normalising constant makes no difference.
        constant_mass = fixed and self.names.are_fixed([relation.distribution], loops)
        if bounds.kind == "T" or (restricts_prior and constant_mass):
            truncated = interval.truncating(sample.distribution)
            return (tree.Sample(sample.span, sample.target, truncated),)
        missing = self.names.missing(name)
        if restricts_prior:
            message = f"I(,) restricts `{name}` as in WinBUGS, with no renormalising"
            self.warnings.append(SourceWarning(message, bounds.span, "to truncate, write T(,)"))
        elif self.drawn or name in self.computed or not missing.any():
            return (sample,)  # the bounds say nothing about a value that is known
        if fixed and _has_cdf(relation):
            censored = interval.as_truncation(sample, discrete)
        else:
            censored = interval.as_conditions(sample)
        if missing.all():
            return censored
        is_missing = self._missing_test(name, sample.target, bounds.span)
        return (tree.If(bounds.span, is_missing, censored, (sample,)),)

    def _missing_test(self, name: str, target: tree.Expression, span: Span) -> tree.Expression:
        """Whether the target is missing, read from a new input that marks such elements."""
        mask = tree.Name(span, self.names.fresh(f"{name}.censored"))
        marks = literal(span, self.names.missing(name))
        self.inputs.append(tree.Data(span, mask.name, default=marks))
        return tree.Index(span, mask, indices_of(target))

    def _closes_circle(self, relation: Stochastic) -> bool:
        """Whether this is a flat prior whose upper bound is in turn bounded below by it.

        OpenBUGS orders cut points so: `cut[k] ~ dflat() T(cut[k - 1], cut[k + 1])`.
        """
        bounds = relation.bounds
        if relation.distribution.name != "dflat" or not bounds or bounds.kind != "T":
            return False
        if bounds.upper is None or not self.names.depends_on(bounds.upper, relation.name):
            return False
        lower_bounds = (
            other.bounds.lower
            for other in self.names.loops
            if isinstance(other, Stochastic) and other.bounds and other.bounds.lower
        )
        return any(self.names.depends_on(lower, relation.name) for lower in lower_bounds)

    def _function(self, relation: Stochastic, target: tree.Expression) -> Body:
        """dinterval, dround or dsum, on the right of `~`."""
        call = relation.distribution
        loops = self.names.loops[relation]
        span = relation.span
        value = self.expressions.lower(call, loops).node
        if relation in self.evidence.values():
            return ()  # it is written with the variable that it constrains
        if self._is_evidence(relation):
            if call.name in SUMS:
                return (tree.Condition(span, tree.Binary(span, "==", value, target)),)
            x = self.expressions.lower(call.args[0], loops).node
            cases = [(test, band.conditions(x)) for test, band in self._intervals(relation)]
            body = branches(span, cases, _impossible(relation))
            if call.name == "dround":  # a discrete value may lie on an end of its interval
                digits = self.expressions.lower(call.args[1], loops).node
                text = "round_even(x * 10^d) == round(y * 10^d)"
                body += (tree.Condition(span, formula(text, span, x=x, y=target, d=digits)),)
            return body
        if self.drawn or self.names.missing(relation.name).all():
            self.assigned.add(relation.name)
            return (tree.Assign(span, target, value),)
        # Only `~` lets some elements be supplied and others not.
        return (tree.Sample(span, target, formula("DiscreteUniform(x, x)", call.span, x=value)),)

    def _intervals(
        self, evidence: Stochastic
    ) -> list[tuple[tree.Expression | None, CensoringInterval]]:
        call = evidence.distribution
        loops = self.names.loops[evidence]
        y = self.expressions.target(evidence.target, loops)
        args = [self.expressions.lower(arg, loops) for arg in call.args]
        if call.name == "dinterval":
            return bands(evidence.span, y, named(call, "t cuts", args)["cuts"], not args[1].rank)
        digits = named(call, "t digits", args)["digits"]
        lower = formula("y - 0.5 / 10^d", call.span, y=y, d=digits)
        upper = formula("y + 0.5 / 10^d", call.span, y=y, d=digits)
        return [(None, CensoringInterval(evidence.span, lower, upper))]

    def _constrained(self, evidence: Stochastic, sample: tree.Sample, latent: Stochastic) -> Body:
        call = evidence.distribution
        loops = self.names.loops[evidence]
        span = evidence.span
        y = self.expressions.target(evidence.target, loops)
        if call.name in SUMS:  # the last term is what the others leave of the total
            self.assigned.add(latent.name)
            last = next(a for a in call.args[::-1] if spelling(a) == spelling(latent.target))
            for arg in (self.expressions.lower(a, loops) for a in call.args if a is not last):
                y = formula("y - sum(x)" if arg.rank else "y - x", span, y=y, x=arg.node)
            density = formula("logpdf(d, x)", sample.span, d=sample.distribution, x=sample.target)
            return tree.Assign(span, sample.target, y), tree.Factor(sample.span, density)
        discrete = _is_discrete(latent)
        uncensored = self._uncensored_code(evidence, latent)
        cases = self._intervals(evidence)
        bodies = [(test, interval.as_truncation(sample, discrete)) for test, interval in cases]
        if uncensored is not None and len(cases) == 2:
            bodies[uncensored] = cases[uncensored][0], cases[uncensored][1].as_conditions(sample)
        elif uncensored is not None:
            value = self.expressions.lower(call, loops).node
            agrees = tree.Condition(span, tree.Binary(span, "==", value, y))
            bodies.insert(0, (formula(f"y == {uncensored}", span, y=y), (sample, agrees)))
        return branches(span, bodies, _impossible(evidence))

    def _uncensored_code(self, evidence: Stochastic, latent: Stochastic) -> int | None:
        """The code of dinterval that only known values have. Their mass need not be computed."""
        codes = self.names.supplied.get(evidence.name)
        missing = self.names.missing(latent.name)
        if evidence.distribution.name != "dinterval" or not codes or codes.shape != missing.shape:
            return None
        only_known = np.setdiff1d(codes.numbers()[~missing], codes.numbers()[missing])
        return next((code for code in (0, 1) if code in only_known), None)


def _flat_within(sample: tree.Sample, interval: CensoringInterval) -> Body:
    """A flat density is never renormalised, so its upper bound may as well be a condition."""
    prior = sample.distribution
    if interval.lower:
        prior = CensoringInterval(interval.span, interval.lower, None).truncating(prior)
    upper = CensoringInterval(interval.span, None, interval.upper)
    return upper.as_conditions(tree.Sample(sample.span, sample.target, prior))


def _has_cdf(relation: Stochastic) -> bool:
    """Whether it defines one number, by a family that has a cumulative distribution function."""
    name = canonical(relation.distribution.name)
    if name not in FAMILIES or name == "dflat" or not is_element(relation.target):
        return False
    return not (FAMILIES[name].rank or FAMILIES[name].mixing)


def _is_discrete(relation: Stochastic) -> bool:
    return FAMILIES[canonical(relation.distribution.name)].discrete


def _impossible(evidence: Stochastic) -> Body:
    """For a code of dinterval that names no interval."""
    return (tree.Condition(evidence.span, tree.Number(evidence.span, False)),)


def _bounds_refused(relation: Stochastic, bounds: Bounds) -> ModelError:
    message = f"{bounds.kind}(,) is not supported on `{relation.distribution.name}`"
    return ModelError(message, bounds.span, hint="it serves the plain distributions of one number")
