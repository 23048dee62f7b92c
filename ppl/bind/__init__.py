"""Binding the graph to data: each statement becomes a table of IR, a row for each iteration."""
