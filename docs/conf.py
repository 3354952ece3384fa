"""The manual as a site, built by ``make docs``.

The pages are plain Markdown and hold no directives. What only the site needs is added as they are read: the navigation,
from the README's tables; the docstrings, from the names that api.md lists; and the text of the examples.
"""

import re
import shutil
from pkgutil import resolve_name

from sphinx.application import Sphinx

import causal_rl

project, release = "causal_rl", causal_rl.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.viewcode"]

root_doc = "README"
include_patterns = ["*.md", "docs", "docs/**", "examples", "examples/README.md"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"

html_theme = "furo"  # It uses the reader's own fonts, and loads nothing from another host.
html_title = f"{project} {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False


def directive(name: str, *lines: str) -> str:
    return "\n".join([f"\n```{name}", *lines, "```\n"])


def navigation(readme: str) -> str:
    """A group for each table under "The manual", of the pages that its first column links to."""
    trees = []
    for caption, table in re.findall(r"^### (.+)\n\n((?:\|.*\n)+)", readme.partition("## The manual")[2], re.M):
        cells = " ".join(row.split("|")[1] for row in table.splitlines())
        entries = [f"{title} <{page}>" for title, page in re.findall(r"\[(.+?)\]\((.+?)\.md\)", cells)]
        trees.append(directive("{toctree}", ":hidden:", f":caption: {caption}", *entries))
    return "".join(trees)


def docstring(item: re.Match[str]) -> str:
    """After the name, a constant has its meaning, and a class has the members that are meant for users."""
    name = item["name"]
    module, _, own = name.rpartition(".")
    target = resolve_name(f"{module}:{own}")
    if not callable(target):
        return directive("{eval-rst}", f".. py:data:: {own}", f"   :module: {module}", "", f"   {item['gloss']}")
    if isinstance(target, type):
        members = ", ".join(re.findall(r"`\.(\w+)`", item["gloss"]))
        options = [f"   :members: {members}", "   :undoc-members:"] if members else []
        return directive("{eval-rst}", f".. autoclass:: {name}", *options)
    return directive("{eval-rst}", f".. autofunction:: {name}")


def complete(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "README":
        source[0] += navigation(source[0])
    elif page == "docs/studies":
        source[0] += directive("{toctree}", ":hidden:", ":glob:", "studies/*")
    elif page == "docs/api":
        source[0] = re.sub(r"^- `(?P<name>causal_rl\.[\w.]+)`:? ?(?P<gloss>.*)$", docstring, source[0], flags=re.M)
    elif page == "examples/README":
        for script in re.findall(r"^\| \[.*?\]\((\w+\.py)\)", source[0], re.M):
            source[0] += f"\n## {script}\n" + directive(f"{{literalinclude}} {script}")


def keep_mathematics(app: Sphinx, kind: str, name: str, target: object, options: object, lines: list[str]) -> None:
    """In a docstring, the bars and the star of |Q − Q*| are not markup."""
    escaped = re.sub(r"(`+).*?\1|([|*])", lambda found: rf"\{found[2]}" if found[2] else found[0], "\n".join(lines))
    lines[:] = escaped.split("\n")


def hide_private_signature(
    app: Sphinx, kind: str, name: str, target: object, options: object, signature: str | None, returns: str | None
) -> tuple[str, None] | None:
    """A result with private fields is made by the library, and never by a user."""
    return ("", None) if kind == "class" and ", _" in (signature or "") else None


def add_front_page(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", complete)
    app.connect("autodoc-process-docstring", keep_mathematics)
    app.connect("autodoc-process-signature", hide_private_signature)
    app.connect("build-finished", add_front_page)
