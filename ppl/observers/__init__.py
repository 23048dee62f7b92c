"""Inference inside a model: an inner model is unrolled, solved exactly by algebra, and becomes
IR."""
