import json
import re
import subprocess
import sys
from pathlib import Path

import causal_rl as crl

ROOT = Path(__file__).parent.parent
HEAVY = {"torch", "pyro", "dowhy", "pgmpy", "pandas", "matplotlib", "numba"}


def test_importing_loads_nothing_heavy():
    listing = subprocess.check_output([sys.executable, "-c", "import causal_rl, sys; print(*sys.modules)"], text=True)
    assert "causal_rl" in listing.split() and not HEAVY.intersection(listing.split())


def test_every_export_is_documented():
    assert not [name for name in crl.__all__ if name != "ALWAYS" and not getattr(crl, name).__doc__]


def test_the_changelog_and_the_citation_name_this_version():
    assert f"\n## {crl.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert f"\nversion: {crl.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")


def test_every_stored_format_is_listed_with_a_fixture_of_its_version():
    source = "\n".join(module.read_text(encoding="utf-8") for module in (ROOT / "causal_rl").rglob("*.py"))
    formats = re.findall(r'\bFormat\("([\w-]+)", (\d+)\)', source)
    assert formats
    page = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    for name, version in formats:
        [fixture] = re.findall(rf"^\| `{name}\.json`.*\| {version} \| `(.+?)`", page, re.M)
        assert json.loads((ROOT / fixture / f"{name}.json").read_bytes())["version"] == int(version)
