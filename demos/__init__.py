"""Demonstrations, and the sample of speech."""
