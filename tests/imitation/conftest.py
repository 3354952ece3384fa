import pytest

from tests.brief_training import brief_training


@pytest.fixture(scope="module")
def short_training():
    """A quarter of the usual steps, which is enough for the easy rules of these tests."""
    with brief_training(0.25):
        yield
