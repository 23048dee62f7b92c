"""Posterior prediction: the model is bound again, and drawn forwards from the fit's draws.

`prediction.py` runs the stages in this order.

1. Find what the new data replace.
       axis_analysis       which axes of the program are one axis
       program_axes        its result: the axes of each variable and expression
       new_inputs          which of them are replaced, and the data that result
       named_axes          a matrix's named columns, in the fitted order
       new_labels          new labels, and inputs that have a value for each label
2. Rewrite the program, so that `mean(x)` keeps its fitted value.
       probability_shares  the totals that must still make probabilities sum to 1
       reduction_analysis  which expressions reduce over the fitted rows
       query_analysis      which of them, in a query, describe the new rows instead
       reduction_rewrite   the program in which those read the fit
       transformed_data    `log(y) ~ ...` as a statement about a variable named `log(y)`
3. Bind it.
       observed_roles      whether an observed variable is an outcome, a cause or a series
       series_queries      where a query reads a series' predictions, and where its record
       predictive_binder   a binder that also reads the fit, and the record of a series
4. Choose what each random cell takes from the fit.
       row_alignment       which latent variables have an element for each row
       row_noise           which of them a predictive check draws afresh
       held_cells          draws that are held, values that are held, and cells drawn afresh
5. Refuse, or fail, what drawing forwards would get wrong.
       check_own_value     an outcome whose distribution reads its own value
       check_definitions   vectors that grow, definitions that move, measurements that go unused
       check_evidence      conditions and records that fresh draws ignore
       probe_draws         the draws at which the remaining checks compare distributions
       check_inputs        new inputs that change a held prior, or that change nothing
       check_components    new rows that tell apart the exchangeable components of a mixture
       row_links           where a row is meant to read others: lags, histories, shares of a total
       row_variants        the program bound to both sets of rows, or with some rows altered
       without_totals      the program with the totals that its rows rightly share taken out
       check_rows          new rows that depend on each other, or on the fitted ones

Several stages use `name_dependencies`, `syntax_edits`, `call_inlining` and `densities_at_draw`.
A "case" is a row, a trial or a group: whatever the model treats alike, one by one.
"""
