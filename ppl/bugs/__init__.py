"""BUGS and JAGS models, lowered to ppl's own syntax tree."""
