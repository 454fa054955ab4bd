"""`earful serve`. Each protocol is one module that stands on `hub.Hub` and `session.Session`."""
