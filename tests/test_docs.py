"""Run the code in the README, the manual and the examples."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = {page.name: BLOCK.findall(page.read_text(encoding="utf-8")) for page in PAGES}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "page",
    [
        # The README's example is a full fit, so that its output is real.
        pytest.param(name, marks=[pytest.mark.slow] * (name == "README.md"))
        for name, blocks in CODE.items()
        if blocks
    ],
)
def test_a_page_s_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for block in CODE[page]:
        exec(compile(block, page, "exec"), names)
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs_and_has_its_pictures_stored(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)


@pytest.mark.slow
def test_the_quickstart_converges_and_saves_its_picture(tmp_path):
    command = [sys.executable, ROOT / "examples" / "quickstart.py"]
    assert "\nConverged" in subprocess.check_output(command, cwd=tmp_path, text=True)
    assert (tmp_path / "output" / "bound.png").exists()
