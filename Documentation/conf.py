# SPDX-License-Identifier: GPL-2.0
"""Sphinx configuration of the manual."""

project = "Ferry"
author = "The Ferry authors"
highlight_language = "none"
html_show_copyright = False
