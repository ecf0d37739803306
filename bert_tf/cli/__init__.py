"""The commands. Only this package knows about flags."""
