"""A hook that has a PyTorch program record itself. The variable KPIPE_IN_PYTORCH holds the plan as JSON.

This runs in the workload's own Python, of whatever version, beside a copy of instrument/in_pytorch.
"""

import contextlib
import importlib
import os

with contextlib.suppress(Exception):
    importlib.import_module("_kpipe_in_pytorch").install(os.environ["KPIPE_IN_PYTORCH"])
