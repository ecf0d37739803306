"""Readers of users' data: tables, tags, questions, relations and pairs."""
