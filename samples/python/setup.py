# SPDX-License-Identifier: GPL-2.0
"""For `pip install ./samples/python`. The project is at the top, where a git URL finds it."""

import os
from pathlib import Path

import setuptools

os.chdir(Path(__file__).resolve().parents[2])
setuptools.setup()
