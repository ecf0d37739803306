"""Readers of users' data: tables, CoNLL, SQuAD, GLUE and the exports of annotation tools."""
