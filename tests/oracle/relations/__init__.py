"""Metamorphic relations: changes to a program or a question that must not move the answer.

They need no reference. Each takes a Subject and yields what is wrong.
"""

from . import programs, questions, rows

# These apply to most programs.
GENERAL = {
    "add 1e6 or rescale": programs.add_offset_or_rescale,
    "add a hierarchy": programs.add_hierarchy,
    "add an unused leaf": programs.add_leaf,
    "add an unused sort": programs.add_sort,
    "add an invalid leaf": programs.add_invalid_leaf,
    "report an invalid leaf": programs.report_invalid_leaf,
    "shuffle loops": programs.shuffle_loops,
    "blank a cell and condition": programs.blank_and_condition,
    "null what-if": questions.null_what_if,
}
# These need a table of rows, a second writing or an exact answer, so they take turns of their own.
SPECIAL = {
    "blank a cell and sum": programs.blank_and_sum,
    "labels as Mixture": programs.write_labels_out,
    "simpler writing": programs.write_more_simply,
    "append a blank row": rows.append_blank_row,
    "shuffle rows": rows.shuffle_rows,
    "rename labels": rows.rename_labels,
    "predict as blank rows": rows.predict_as_blank_rows,
    "filter to a row": rows.filter_to_row,
    "filter to the last step": questions.filter_to_last_step,
    "inner model": questions.run_as_inner_model,
    "leave-one-out": questions.score_two_writings,
}
RELATIONS = GENERAL | SPECIAL
EXTRA_TURNS = {"rename labels": 4, "leave-one-out": 2, "blank a cell and sum": 2}  # seldom apply
