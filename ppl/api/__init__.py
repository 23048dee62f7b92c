"""What Python users hold: models, and the functions that load and compare them."""
