import subprocess
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def tracked(*paths):
    return set(subprocess.check_output(["git", "ls-files", *paths], cwd=ROOT, text=True).splitlines())


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert "causal_rl/py.typed" in held
    assert held == tracked("causal_rl")


def test_the_sdist_holds_all_that_tests_and_docs_need():
    [built] = (ROOT / "dist").glob("*.tar.gz")
    with tarfile.open(built) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert tracked() - held == {".ci/run", ".gitignore"}
