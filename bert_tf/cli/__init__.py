"""The command line, which only turns flags into calls of `bert_tf.commands`."""
