"""What the tasks that learn from labelled examples share. It is no task of its own."""
