"""Beam's own worker process for a local run, but quiet, and gone when the run is."""

import logging
import os
import signal
import sys
import threading
import time


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    threading.Thread(target=_exit_with, args=(int(sys.argv[1]),), daemon=True).start()
    logging.basicConfig(format="warning: %(message)s")
    logging.getLogger().handlers[0].addFilter(logging.Filter("bert_tf"))
    logging.disable(logging.INFO)

    from apache_beam.runners.worker import sdk_worker_main

    sdk_worker_main.main([])
