"""A model behind HTTP. Only `app` and `server.run` need the `serve` extra."""
