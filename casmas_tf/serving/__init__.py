"""`casmas serve`: TF Serving's REST API on an ASGI server."""
