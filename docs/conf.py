"""Sphinx configuration. Build the site with `sphinx-build --fail-on-warning docs site`."""

project = "ittd"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "ittd"
html_show_copyright = False

# GitHub's syntax for formulas and heading anchors, so that each page also renders there.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_dmath_allow_space = False
myst_heading_anchors = 4

autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
default_role = "code"
napoleon_use_ivar = True
