"""The idiom for ordered cut points: independent draws from one prior, read only through sort().

The draws have a mode for each of their permutations. Their sorted values have just one, and given
those, every permutation is as likely: so the lowering samples an Ordered vector, and shuffles it
afterwards.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ppl.bugs.bugs_tree import File, Stochastic, spelling
from ppl.bugs.formulas import formula
from ppl.bugs.name_roles import Names
from ppl.bugs.vocabulary import FAMILIES, canonical
from ppl.graph.symbol_table import base_name, references
from ppl.syntax import tree


def only_sorted(file: File, names: Names) -> Iterator[str]:
    """The vectors that follow the idiom."""
    nodes = [node for statement in (*file.data, *file.model) for node in statement.walk()]
    mentions = Counter(node.name for node in nodes if isinstance(node, tree.Name))
    sorts: dict[str, list[str]] = {}
    for node in nodes:
        if isinstance(node, tree.Call) and node.name == "sort" and len(node.args) == 1:
            sorts.setdefault(base_name(node.args[0]) or "", []).append(spelling(node.args[0]))
    for name, written in sorts.items():
        if mentions[name] != len(written) + 1 or name in names.supplied:
            continue
        for relation in names.defining.get(name, ()):
            loops = names.loops[relation]
            if isinstance(relation, Stochastic) and len(loops) == 1 and _is_iid(relation, loops[0]):
                whole = {name, f"{name}[]", f"{name}[{spelling(loops[0].over)}]"}
                if whole.issuperset(written):
                    yield name


def _is_iid(relation: Stochastic, loop: tree.For) -> bool:
    """Whether a loop from 1 gives each element the same continuous distribution."""
    family = FAMILIES.get(canonical(relation.distribution.name))
    bounds = relation.bounds
    parts = list(relation.children())[1:]
    return (
        family is not None
        and not (family.discrete or family.rank or family.mixing)
        and (bounds is None or bounds.kind == "T")
        and isinstance(loop.over, tree.Range)
        and spelling(loop.over.first) == "1"
        and spelling(relation.target) == f"{relation.name}[{loop.name}]"
        and not any(name.name == loop.name for part in parts for name, _ in references(part))
    )


def shuffled(
    sample: tree.Sample, over: tree.Expression, ordered: str, keys: str
) -> tuple[tree.Statement, ...]:
    """What stands for the whole loop of `sample`."""
    span = sample.span
    assert isinstance(sample.target, tree.Index)
    vector = sample.target.base
    sorted_ = tree.Name(span, ordered)
    random = tree.Name(span, keys)
    prior = formula("Ordered(d)", sample.distribution.span, d=sample.distribution)
    return (
        tree.Sample(span, tree.Index(span, sorted_, (over,)), prior),
        tree.Sample(span, tree.Index(span, random, (over,)), formula("Uniform(0, 1)", span)),
        tree.Assign(span, vector, formula("x[rank(keys)]", span, x=sorted_, keys=random)),
    )
