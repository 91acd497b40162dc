"""Sphinx settings for the manual."""

import logging

# Under Sphinx, importing PyTensor would otherwise print notes on its own settings.
logging.getLogger("pytensor.configparser").setLevel(logging.WARNING)

project = "imc_prob"
copyright = "The imc_prob developers"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_title = "imc_prob"
default_role = "py:obj"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
