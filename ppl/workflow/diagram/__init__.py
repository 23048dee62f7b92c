"""Plate diagrams, as text and as pictures."""
