"""The `tvm` that a child process finds, since the launcher puts this folder on `PYTHONPATH`."""

import importlib
import os
import sys

from tecc.compat import install

del sys.modules[__name__]
install(os.environ.get("TECC_CUDA") or None)
importlib.import_module(__name__)  # An import gives what is in `sys.modules` when it ends.
