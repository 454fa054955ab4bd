"""Checkpoints with random weights, in the published layouts."""
