"""Builds the manual: ``sphinx-build -W docs build/site``. Neither the build nor the site uses the network."""

import inspect
import re

import neurosim
from neurosim.core.model.annotations import Role

project = html_title = "neurosim"
release = neurosim.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
smartquotes = False  # It would turn the -- of an option into a dash.
default_role = "code"
highlight_language = "none"

autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    # Inherited members are shown, except for those of these classes.
    "inherited-members": "Component,BaseException,OSError,tuple,BaseEstimator",
}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
add_module_names = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_attr_annotations = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_copy_source = False
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]


def escape_mathematics(app, what, name, obj, options, lines):
    """In a docstring, |x| and x* are mathematics and not markup."""
    lines[:] = [re.sub(r"(`+).*?\1|[|*]", lambda m: m[0] if m[1] else "\\" + m[0], line) for line in lines]


def list_ports(app, what, name, obj, options, lines):
    if isinstance(obj, type) and issubclass(obj, neurosim.Component):
        for title, role in ("Inputs", Role.INPUT), ("Outputs", Role.OUTPUT):
            if ports := [
                f"`{port}`" for port, port_role in obj.__schema__.roles.items() if port_role is role and port[0] != "_"
            ]:
                lines += ["", f":{title}: {', '.join(ports)}", ""]


def skip_undocumented_members(app, what, name, obj, skip, options):
    """Leave out bare fields and scikit-learn's methods, and accessors and the engine's hooks that have no docstring."""
    code = obj.fget if isinstance(obj, property) else obj
    if what == "module":
        return None
    if not inspect.isroutine(code) or not (getattr(code, "__module__", None) or "").startswith("neurosim"):
        return True
    is_engine_hook = name in ("step", "backward", "learn", "reset", "prepare", "grow", "resolve")
    return True if (is_engine_hook or code.__name__ == "<lambda>") and not obj.__doc__ else None


def shorten_default_values(app, what, name, obj, options, signature, returns):
    return signature and re.sub(r"<(?:class|function) '?([\w.]+)'?>", r"\1", signature), returns


def setup(app):
    app.connect("autodoc-process-signature", shorten_default_values)
    app.connect("autodoc-process-docstring", escape_mathematics, priority=400)  # Before napoleon adds its markup.
    app.connect("autodoc-process-docstring", list_ports, priority=600)
    app.connect("autodoc-skip-member", skip_undocumented_members)
