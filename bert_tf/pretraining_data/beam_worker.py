"""Beam's own worker process for a local run, but quiet, and gone when the run is."""

import logging
import sys

from bert_tf.base import workers

if __name__ == "__main__":
    workers.follow_parent(int(sys.argv[1]))
    logging.basicConfig(format="warning: %(shell_message)s")
    logging.getLogger().handlers[0].addFilter(logging.Filter("bert_tf"))
    logging.disable(logging.INFO)

    from apache_beam.runners.worker import sdk_worker_main

    sdk_worker_main.main([])
