"""Distillation: a student for the task of a trained teacher."""
