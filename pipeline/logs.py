"""The log of a process that is Earful's own. As a library, it leaves logging to its host."""

import logging


def log_to_stderr() -> None:
    logging.basicConfig(format="%(name)s: %(message)s")
    logging.getLogger("earful").setLevel(logging.INFO)
