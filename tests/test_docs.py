"""Every Python example in the README and the manual runs, page by page. REDRAW=1 saves the tutorials' figures."""

import os
import re
import shutil
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FIGURE = re.compile(r"^!\[.*\]\((.+)\)", re.MULTILINE)


def read_page(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(read_page(page))], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType(f"example_{page.stem}")
    module.__file__ = str(page.with_suffix(".py"))  # With a file, as for a user's script, a sweep pickles it by value.
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = read_page(page)
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start(1))  # So that a traceback shows the page's own lines.
        exec(compile(padding + example[1], page, "exec"), vars(module))
    plt.close("all")
    if page.parent.name == "tutorials":
        for figure in FIGURE.findall(text):
            assert Path(figure).exists(), f"the page shows {figure}, but its code doesn't draw it"
            if os.environ.get("REDRAW"):
                shutil.copy(figure, page.parent)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_have_targets(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[#)]", read_page(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
