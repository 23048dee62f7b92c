"""From a syntax tree and data to the graph of tables."""
