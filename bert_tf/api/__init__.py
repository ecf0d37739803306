"""What the commands do, as functions. The public names of `bert_tf` lead here."""
