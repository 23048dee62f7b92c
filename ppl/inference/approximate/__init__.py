"""Point estimates, Gaussian approximations, and the evidence by bridge sampling."""
