from pathlib import Path

import nbformat
import pytest

EXAMPLES = sorted(script.name for script in (Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.fixture(params=["read_only_wheel", "git_url"])
def install(request):
    return request.getfixturevalue(request.param)


def test_the_demo_runs(install):
    assert "89.8966" in install.run("causal-rl", "demo")


@pytest.mark.parametrize("script", EXAMPLES)
def test_the_examples_run(install, script):
    assert install.run("python", f"examples/{script}").strip()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_give_the_parents_answers(git_url, method):
    parent, *workers = git_url.run("python", "scripts/workers.py", method, threads=2).splitlines()
    assert workers == [parent] * 2


def test_results_and_figures_show_in_a_notebook(git_url):
    path = git_url.folder / "tour.ipynb"
    cells = (git_url.folder / "scripts/notebook.py").read_text().split("# %%\n")
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells]), path)
    git_url.run("python", "-c", "from nbclient.cli import main; main()", "--inplace", path)

    for cell in nbformat.read(path, as_version=4).cells[1:]:
        # No figure twice, and no warning but that of tqdm, which Pyro imports, about ipywidgets.
        [output] = [output for output in cell.outputs if "IProgress not found" not in output.get("text", "")]
        if ".plot(" in cell.source or ".draw(" in cell.source:
            assert "image/png" in output.data, cell.source
        else:
            text = output.data["text/plain"]
            assert " at 0x" not in text and len(text.splitlines()) <= 30, cell.source


def test_neither_imitation_package_hides_the_other(beside_imitation):
    code = "import causal_rl, imitation.util.networks as theirs; print(theirs.RunningNorm, causal_rl.Demonstrations)"
    theirs, ours = beside_imitation.run("python", "-c", code).split("> <")
    assert "'imitation.util.networks." in theirs and "'causal_rl.imitation." in ours
