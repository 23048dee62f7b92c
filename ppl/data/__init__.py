"""Data as people have it, from files, mappings and frames, found by name."""

from ppl.data.dataset import Dataset
from ppl.data.option import parse_value
from ppl.data.sources import gather
from ppl.data.supplied import Supplied

__all__ = ["Dataset", "Supplied", "gather", "parse_value"]
