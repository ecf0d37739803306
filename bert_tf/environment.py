"""Settings that TensorFlow reads when it is imported. The user's own always win."""

import os
import platform
import sys


def prefer_fast_kernels() -> None:
    if sys.platform == "linux" and platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on older CPUs, and then maps each large tensor afresh.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
