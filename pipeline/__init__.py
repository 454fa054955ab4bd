"""The graph runner, the scheduler, the public API, the server and the CLI."""
