"""Installs outside the checkout. `make release` builds dist/ and runs these tests; `make test` leaves them out."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOBODY = 65534


@dataclass(frozen=True)
class Install:
    folder: Path
    read_only: bool = False

    @classmethod
    def of(cls, folder, *requirements, read_only=False):
        """Dependencies are borrowed from this environment. Its own .pth files are not read, so the checkout is not."""
        # Root's own Python may lie where no other user can reach it.
        public = read_only and shutil.which(f"python{sysconfig.get_python_version()}", path=os.defpath)
        subprocess.run([public or sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed"]
        subprocess.run([*pip, *requirements], cwd=folder, check=True)
        for scripts in (ROOT / "examples", Path(__file__).parent / "scripts"):
            shutil.copytree(scripts, folder / scripts.name)
        if read_only:
            subprocess.run(["chmod", "-R", "a+rX,a-w", folder], check=True)
        install = cls(folder, read_only)
        assert install.run("python", "-c", "import causal_rl; print(causal_rl.__file__)").startswith(str(folder))
        return install

    def run(self, program, *arguments, threads=1):
        """A read-only install is also the home and the working folder, and root, who could write there, steps down."""
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if self.read_only and os.geteuid() == 0 else {}
        settings = {"PATH": os.defpath, "HOME": str(self.folder), "OMP_NUM_THREADS": str(threads)}
        command = [self.folder / "bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=settings, capture_output=True, text=True, timeout=600, **user
        )
        assert done.returncode == 0, done.stderr
        assert "UncompiledWarning" not in done.stderr
        return done.stdout


@pytest.fixture(scope="session")
def wheel():
    [built] = (ROOT / "dist").glob("*.whl")
    return built


@pytest.fixture(scope="session")
def read_only_wheel(wheel):
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot enter pytest's own.
        yield Install.of(Path(folder), wheel, read_only=True)


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    """The last commit, without changes that are not committed."""
    return Install.of(tmp_path_factory.mktemp("git"), f"git+{ROOT.as_uri()}")


@pytest.fixture(scope="session")
def beside_imitation(wheel, tmp_path_factory):
    return Install.of(tmp_path_factory.mktemp("imitation"), wheel, "imitation==1.0.1")
