"""Decoders: from the encoder's output to words."""
