"""The engine: components, networks and the scheduler. It imports no family."""

import os

# After each call, the idle threads of OpenBLAS spin for 2²⁸ cycles, on the cores that neurosim's threads need next.
# OpenBLAS reads this variable when it is loaded.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "19")
