"""Labels as a program writes them: what a numeral means, and the messages for their misuse."""

from __future__ import annotations

from ppl.data import Labels
from ppl.data.cell_text import BOOLEANS, as_text
from ppl.errors import ModelError, suggestion
from ppl.syntax import tree

MAX_LABELS_IN_HINT = 4  # so that it fits on a line


def literal(node: tree.Node) -> str | None:
    """A number as it is written in the model, spelt as a label would be."""
    if isinstance(node, tree.Unary) and node.op == "-" and isinstance(node.operand, tree.Number):
        return as_text(-node.operand.value)
    return as_text(node.value) if isinstance(node, tree.Number) else None


def numeral_label(node: tree.Node, labels: Labels, enum: str, subject: str) -> int | None:
    """The label that a number beside labels means; None if it is a position, or no number.

    Where labels are numerals it could be either. So a model must quote it, and an option or a
    question means the label, which is what the table prints.
    """
    text = literal(node)
    if text in ("true", "false"):
        same = [x for x in labels if BOOLEANS.get(x.lower()) == BOOLEANS[text]]
        if len(same) == 1:
            return labels.number(same[0])
    if text is None or not labels.has_numerals:
        return None
    text = node.span.text if labels.number(node.span.text) else text
    notes = [f"the labels are {labels.listing()}"]
    if not node.span.source.asked:
        example = text if labels.number(text) else labels[0]
        raise ModelError(
            f"{text} beside `{subject}` could be a label of {enum} or a position among them",
            node.span,
            notes,
            f'write the label in quotes, as in "{example}"',
        )
    if not labels.number(text):
        hint = suggestion(text, labels)
        raise ModelError(f"{text} is not a label of {enum}", node.span, notes, hint)
    return labels.number(text)


def require_same_labels(
    node: tree.Node, actual: str, labels: Labels, expected: str, others: Labels
) -> None:
    """Two enums meet by number, which means nothing if the data numbered them differently."""
    numbered_alike = all(a == b for a, b in zip(labels, others))
    if actual != expected and not numbered_alike and not (labels.declared and others.declared):
        raise ModelError(
            f"`{node.span.text}` is a label of {actual}, but one of {expected} is needed here",
            node.span,
            [f"{actual} has {labels.listing()}", f"{expected} has {others.listing()}"],
            "if they name the same things, declare both inputs with one enum",
        )


def no_order_error(node: tree.Node, user: str, enum: str, labels: Labels) -> ModelError:
    subject = f"{user} needs an order, but `{node.span.text}` holds labels of {enum}"
    by_value = Labels.found(labels, enum)
    if by_value.ordered:
        return ModelError(
            f"{subject}, which do not stand in the order of their values",
            node.span,
            [f"they are {labels.listing()}; in a prediction, new labels follow the fitted ones"],
            f"for its values, declare it without `: {enum}`; "
            f"or list them all in their order before fitting: {enum_line(enum, by_value)}",
        )
    return ModelError(
        f"{subject}, which have none",
        node.span,
        [f"they come from {labels.origin}, where nothing says what their order is"],
        f"list them in their order: {enum_line(enum, labels)}",
    )


def enum_line(enum: str, labels: Labels) -> str:
    """The line that a hint proposes."""
    written = [x if x.isidentifier() else f'"{x}"' for x in labels[:MAX_LABELS_IN_HINT]]
    if len(labels) > MAX_LABELS_IN_HINT:
        written.append("...")
    return f"enum {enum} = {{{', '.join(written)}}}"


def position_error(node: tree.Node, enum: str, labels: Labels, beside: str = "") -> ModelError:
    """For arithmetic on labels that are written as quantities, such as doses or dates."""
    text = node.span.text
    example = beside if labels.number(beside) else labels[-1]
    return ModelError(
        f"`{text}` holds labels of {enum}, so this would use their positions, not their values",
        node.span,
        [f"the labels are {labels.listing()}"],
        f"for its values, declare it without `: {enum}`; for its positions, write "
        f'(1..size({enum}))[{text}]; or compare it, as in ({text} == "{example}")',
    )
