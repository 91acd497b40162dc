"""Run the code in the README, the manual and the examples, and check what they show."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.manual import EXAMPLE, PAGES, ROOT, agrees, faults, rewrite

TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}


@pytest.mark.slow  # but `make test-manual`, and so CI, always runs it
@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if EXAMPLE.search(text)])
def test_a_page_shows_what_its_code_gives(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = list(faults(TEXTS[page], PAGES[page]))
    assert not found, "\n".join([*found, f"If the code is right: make outputs PAGES={page}"])


@pytest.mark.parametrize("page", TEXTS)
def test_no_output_escapes_the_comparison(page):
    assert "```text" not in EXAMPLE.sub("", TEXTS[page]), "Put it right after its code."


@pytest.mark.parametrize(
    ("shown", "printed", "tolerance", "expected"),
    [
        ("a   0.50\nb  -0.01", "a 0.51\nb 0.00", None, True),
        ("0.50", "0.52", None, False),
        ("1.0", "0.85", None, False),
        ("91.0%", "89.0%", None, True),
        ("91.0%", "87.0%", None, False),
        ("-0.70", "0.70", None, False),
        ("1.5e-05", "1.5e-04", None, False),
        ("rank 2", "rank 3", "5", False),
        ("ok: True", "ok: False", None, False),
        ("0.5", "nan", None, False),
        ("0.5", "0.5 0.5", None, False),
        ("-5.7", "-4.0", "2", True),
        ("-5.7", "-3.0", "2", False),
        ("9.0 1.00\n8.0 1.00", "9.4 1.00\n7.6 0.99", "0.5 -", True),
        ("9.0 1.00\n8.0 1.00", "9.0 1.00\n8.0 0.60", "0.5 -", False),
    ],
)
def test_words_must_match_and_decimals_be_close(shown, printed, tolerance, expected):
    assert agrees(shown, printed, tolerance) is expected


def test_a_tolerance_must_fit_its_output():
    with pytest.raises(ValueError, match="does not divide"):
        agrees("1.0 2.0 3.0", "1.0 2.0 3.0", "0.1 0.2")


def test_a_stale_page_is_found_and_rewritten(tmp_path):
    page = tmp_path / "page.md"
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nprint(1 / 4)"
    stale = f"Task\n\n```python\n{code}\n```\n\n```text\n0.75\n```\n\n![A line](a.png)\n\nRules\n"
    assert len(list(faults(stale, page))) == 2
    page.write_text(stale)
    rewrite(page)
    assert page.read_text() == stale.replace("0.75", "0.25")
    assert not list(faults(page.read_text(), page))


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
    done = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True)
    assert re.search(r"converged +yes", done.stdout)
    assert "\nCertificate" in done.stdout
    assert "UserWarning" not in done.stderr and "ConvergenceWarning" not in done.stderr
    assert (tmp_path / "output" / "bound.png").exists()
