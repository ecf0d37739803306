"""The loaded model, and what it does: predict, search, explain and export."""
