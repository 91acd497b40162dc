"""Run the code of the README and the manual, and rewrite the outputs and pictures that they show.

    python -m scripts.manual [PAGE ...]

docs/contributing.md says how a page marks them, and how closely they must agree.
"""

import argparse
import contextlib
import io
import itertools
import math
import re
import tempfile
import warnings
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

ROOT = Path(__file__).parent.parent
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\s*(?:<!-- tolerance: (?P<tolerance>[^>]+?) -->\s*)?^```text\n(?P<output>.*?)^```\n)?"
    r"(?:\s*!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE | re.DOTALL,
)
DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")
LAST_DIGITS, SHARE = 1, 0.03  # a decimal may be off by the larger of these


class Result(NamedTuple):
    """What one example did."""

    example: re.Match[str]
    printed: str
    figure: Figure | None  # the last that it drew


def run(text: str, name: str) -> Iterator[Result]:
    """Run a page's examples in order, in one namespace and in the current folder."""
    plt.switch_backend("agg")
    names = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        code = "\n" * text.count("\n", 0, example.start("code")) + example["code"]
        with contextlib.redirect_stdout(io.StringIO()) as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # the examples' chains are short
            exec(compile(code, name, "exec"), names)
        printed = "".join(f"{line.rstrip()}\n" for line in stream.getvalue().splitlines())
        yield Result(example, printed, plt.gcf() if plt.get_fignums() else None)
        plt.close("all")


def agrees(shown: str, printed: str, tolerance: str | None = None) -> bool:
    """Say whether words and whole numbers are the same, and decimals are close.

    ``tolerance`` has an entry for each decimal in order: how far it may be off, or ``-`` for the
    default. A shorter list is repeated, so a table needs one entry for each column of decimals.
    """
    first, second = DECIMAL.split(shown), DECIMAL.split(printed)
    if [each.split() for each in first[::2]] != [each.split() for each in second[::2]]:
        return False
    entries = (tolerance or "-").split()
    if len(first[1::2]) % len(entries):
        raise ValueError(f"The tolerance {tolerance!r} does not divide the decimals of\n{shown}")
    return all(map(_close, first[1::2], second[1::2], itertools.cycle(entries)))


def _close(shown: str, printed: str, entry: str) -> bool:
    digit = 10.0 ** min(Decimal(each).as_tuple().exponent for each in (shown, printed))
    default = max(LAST_DIGITS * digit, SHARE * abs(float(shown)))
    allowed = default if entry == "-" else float(entry)
    return math.isclose(float(shown), float(printed), abs_tol=allowed * (1 + 1e-9))


def faults(text: str, page: Path) -> Iterator[str]:
    """Run a page, and describe each output or picture that its code does not give."""
    for example, printed, figure in run(text, page.name):
        line = text.count("\n", 0, example.start()) + 1
        shown, tolerance, picture = example.group("output", "tolerance", "picture")
        if shown is not None and not agrees(shown, printed, tolerance):
            yield f"{page.name}:{line} shows\n{shown}but prints\n{printed}"
        if picture and (figure is None or not (page.parent / picture).exists()):
            yield f"{page.name}:{line} does not draw {picture}, or it is not stored"


def rewrite(page: Path) -> None:
    """Replace a page's outputs and pictures by what its code gives."""
    text, pieces, end = page.read_text(encoding="utf-8"), [], 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for example, printed, figure in run(text, page.name):
            if example["output"] is not None:
                pieces += [text[end : example.start("output")], printed]
                end = example.end("output")
            if example["picture"]:
                if figure is None:
                    raise ValueError(f"{page.name}: no code draws {example['picture']}.")
                _store(figure, page.parent / example["picture"])
    page.write_text("".join(pieces) + text[end:], encoding="utf-8")


def _store(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=85, bbox_inches="tight")
    Image.open(buffer).convert("RGB").quantize(256).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", nargs="*", help="such as README or reading; by default, all")
    chosen = [Path(each).stem for each in parser.parse_args().pages]
    if unknown := set(chosen) - set(PAGES):
        parser.error(f"no page {', '.join(sorted(unknown))}; choose from {', '.join(PAGES)}")
    for name in chosen or PAGES:
        print(name, flush=True)
        rewrite(PAGES[name])


if __name__ == "__main__":
    main()
