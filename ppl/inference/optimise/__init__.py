"""Finding modes from many starts, for warm-up, point estimates and Gaussian approximations."""
