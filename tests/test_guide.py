"""The manual's code runs and gives the figures that the text quotes, and its links resolve."""

import contextlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[1]
GUIDE = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
PROSE = " ".join(GUIDE.split())


def run_examples(page, folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    names = {}
    with contextlib.chdir(folder):
        for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(code, names)
    return names


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    pyplot.switch_backend("agg")
    yield run_examples(GUIDE, tmp_path_factory.mktemp("guide"))
    pyplot.close("all")


def test_readme(tmp_path):
    names = run_examples((ROOT / "README.md").read_text(encoding="utf-8"), tmp_path)
    assert_allclose(names["x"], [2, -3, 0.5], atol=0.01)


@pytest.mark.parametrize("page", ["large-data", "classifiers", "inference"])
def test_examples_run(page, tmp_path):
    assert run_examples((ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert not broken


def test_house_prices(guide):
    table = guide["table"]
    assert_allclose([*table.coef, table.loglik], [*guide["beta"], guide["loglik"]])
    assert f"price = {table.coef[0]:.1f} + {table.coef[1]:.4f} × sqft" in PROSE
    assert f"the same, {table.loglik:.2f}." in PROSE
    assert f"error is {table.se[1]:.4f}, and its p-value {table.p_value[1]:.2f}." in PROSE
    assert f"from {guide['low'][0]:.0f} to {guide['high'][0]:.0f}." in PROSE


def test_degrees(guide):
    training, validation = (
        np.array([losses[name].mean() for losses in guide["folds"].values()])
        for name in ("train_squared_error", "squared_error")
    )
    assert (np.diff(training) < 0).all()
    for k, verdict in (0, "Bias"), (validation.argmin(), "Best"), (11, "Variance"):
        assert f"| {k + 1} | {training[k]:.3f} | {validation[k]:.3f} | {verdict} |" in PROSE


def test_classifiers(guide):
    mistakes = guide["mistakes"]
    assert min(mistakes, key=mistakes.get) == "QDA"
    for name, share in mistakes.items():
        assert f"| {name} | {share:.1%} |" in PROSE
