"""Measurements behind the figures in the manual: accuracy, speed, scale and study.

Run each with ``python -m``. They use only public names, so they can measure another checkout of
the package: name it in PYTHONPATH.
"""

import os
import sys

# `python -m` puts the current folder first, where this checkout's package would hide the other's.
sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
