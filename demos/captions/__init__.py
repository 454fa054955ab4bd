"""The captions page that `earful serve` has at / (see docs/captions.md)."""
