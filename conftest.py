"""The tests run in two processes, which would only get in each other's way with more than a thread each."""

import os

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
