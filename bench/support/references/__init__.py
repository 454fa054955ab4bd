"""Each family beside its implementation in transformers, for bench/compare.py and the tests."""
