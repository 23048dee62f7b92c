"""Data as people have it, from files, mappings and frames, found by name."""

from ppl.data.dataset import Dataset
from ppl.data.labels import Labels
from ppl.data.set_option import parse_value
from ppl.data.sources import gather
from ppl.data.supplied import Supplied

__all__ = ["Dataset", "Labels", "Supplied", "gather", "parse_value"]
