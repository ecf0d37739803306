"""Tables from CSV, TSV, JSON Lines, xlsx or rows in memory, and the columns that matter in them."""
