"""Posteriors, diagnostics, tables, plots and files."""
