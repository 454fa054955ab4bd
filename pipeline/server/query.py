"""Reads options from a URL."""

from typing import Any

from starlette.requests import HTTPConnection

from earful.pipeline.server.access import KEY_PARAMETERS


def query_values(connection: HTTPConnection) -> dict[str, Any]:
    """Without the API key. A repeated name gives a list."""
    query = connection.query_params
    found = {name: query.getlist(name) for name in query if name not in KEY_PARAMETERS}
    return {name: values if len(values) > 1 else values[0] for name, values in found.items()}
