"""Errors, logs, options and files: what every other package stands on."""
