"""The planner's rules, one to a file. `ppl.plan.rule` has their interface, and
`ppl.plan.strategies` says which methods try each."""
