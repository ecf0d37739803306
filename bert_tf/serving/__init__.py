"""A model behind HTTP. Only `options` and `server` can be imported without the `serve` extra."""
