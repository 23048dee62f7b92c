"""ppl: a probabilistic programming language."""
