import subprocess
import sys

import causal_rl as crl

HEAVY = {"torch", "pyro", "dowhy", "pgmpy", "pandas", "matplotlib", "numba"}


def test_importing_loads_nothing_heavy():
    listing = subprocess.check_output([sys.executable, "-c", "import causal_rl, sys; print(*sys.modules)"], text=True)
    assert "causal_rl" in listing.split() and not HEAVY.intersection(listing.split())


def test_every_export_is_documented():
    assert not [name for name in crl.__all__ if name != "ALWAYS" and not getattr(crl, name).__doc__]
