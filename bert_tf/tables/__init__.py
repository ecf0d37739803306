"""Users' tables: CSV, TSV, JSON Lines and xlsx. No TensorFlow."""
