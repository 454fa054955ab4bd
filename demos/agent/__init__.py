"""A voice agent in one file: run `python -m earful.demos.agent`."""
