"""Environment variables that an entry point sets for its process. Importing the library never sets them."""

import os


def configure_thread_pools() -> None:
    """Make idle OpenMP and OpenBLAS threads sleep, in this process and its children. Call it before importing NumPy.

    They busy-wait by default, which makes a neighbor search ten times slower when the server and the worker share
    cores. The libraries read these variables once, as they load.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
