"""The commands, which only turn flags into calls of `bert_tf.api`."""
