"""The optional packages that some families need."""

from importlib.util import find_spec

from causal_rl.errors import CausalRLError

MODULES = {"box2d": "Box2D", "mujoco": "mujoco", "minatar": "minatar"}


def is_installed(extra: str) -> bool:
    """Whether the package of a pip extra can be found. It is not imported."""
    return find_spec(MODULES[extra]) is not None


def require_extra(extra: str) -> None:
    """Raise a `CausalRLError` that says how to install ``extra``, if it is missing."""
    if not is_installed(extra):
        raise CausalRLError(f'This task needs {MODULES[extra]}, which is not installed. Run pip install ".[{extra}]".')
