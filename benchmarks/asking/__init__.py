"""Measures an index: its answers, its search, its size and its safety."""
