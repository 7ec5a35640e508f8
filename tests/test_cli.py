"""`fastlin fit` prints the right coefficients, or one plain message."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from class_oracles import class_problem

import fastlin
from fastlin.cli import fit, main, models

ROOT = Path(__file__).parents[1]
HOUSES = str(ROOT / "examples" / "houses.csv")
SQFT, PRICE = np.loadtxt(HOUSES, delimiter=",", skiprows=1).T


@pytest.fixture
def run(capsys, tmp_path):
    def run(content, flags):
        path = tmp_path / "a.csv"
        path.write_text(Path(HOUSES).read_text() if content is None else content)
        return main(["fit", str(path), *flags.split()]), *capsys.readouterr()

    return run


def test_the_manual_shows_what_is_printed(run):
    code, out, err = run(None, "--target price")
    assert (code, err) == (0, "")
    assert out in (ROOT / "docs" / "cli.md").read_text()


@pytest.mark.parametrize(
    ("flags", "alpha"), [("--solver qr", 0), ("--model ridge --alpha 1e5", 1e5)]
)
def test_json_holds_the_textbook_coefficients(run, flags, alpha):
    x = SQFT - SQFT.mean()
    slope = x @ PRICE / (x @ x + alpha)
    result = json.loads(run(None, f"--target price --json {flags}")[1])
    assert (result["terms"], result["n_obs"]) == (["intercept", "sqft"], 11)
    np.testing.assert_allclose(result["coef"], [PRICE.mean() - slope * SQFT.mean(), slope], 1e-12)


def test_weights_gaps_and_several_targets(run):
    content = "id;x;w;y;z\na;1;3;1,5;1\nb;1;1;5,5;1\nc;NA;1;0;0\n"
    flags = "--target y --target z --features x --weights w --missing drop --no-fit-intercept"
    result = json.loads(run(content, flags + " --json")[1])
    assert (result["terms"], result["n_obs"], result["n_dropped"]) == (["x"], 2, 1)
    np.testing.assert_allclose(result["coef"], [[2.5], [1]])
    assert run(content, flags)[1] == "term    y  z\nx     2.5  1\n\nRows: 2 used, 1 dropped\n"


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (None, "--target prize", ["Did you mean 'price'"]),
        (None, "--target price --alpha 2", ["--model ridge"]),
        (None, "--target price --separator ab", ["one character"]),
        ('x,y\n"1,200",1\n', "--target y", ["line 2", "--decimal '.'"]),
        ("x,y\n1,2\n\n,3\n", "--target y", ["'x'", "line 4 of", "--missing drop"]),
        ("x,y\n", "--target y", ["rows"]),
        (None, "--target price --model qda --tol none", ["--model logistic or perceptron"]),
        ("x,y\n1,a\n2,a\n", "--target y --model logistic", ["class"]),
        ("x,y\n1,a\n2,a\n3,rare\n", "--target y --model qda", ["'rare'", "--reg-param"]),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(run, content, flags, words):
    code, out, err = run(content, flags)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert all(word in err for word in words), err


def labelled(labels):
    X, y = class_problem(120, 2, len(labels))
    y = np.array(labels)[y]
    return X, y, "a,b,y\n" + "".join(f"{a},{b},{c}\n" for (a, b), c in zip(X, y, strict=True))


@pytest.mark.parametrize(
    ("labels", "flags", "parameters"),
    [
        (["x", "y", "z"], "lda --priors .2,.3,.5", {"priors": [0.2, 0.3, 0.5]}),
        ([3, 7], "lda --shrinkage auto --n-components 1", {"shrinkage": "auto"}),
        ([3, 7], "logistic --C inf --class-weight 7=3", {"C": np.inf, "class_weight": {7: 3}}),
        ([False, True], "logistic --class-weight true=3", {"class_weight": {True: 3}}),
        (["no", "yes"], "logistic --class-weight no=.5", {"class_weight": {"no": 0.5}}),
        ([1, 2, 3], "logistic --class-weight balanced", {"class_weight": "balanced"}),
        (
            [1, 2, 3],
            "perceptron --no-shuffle --tol none --max-iter 3 --eta0 .5 --average",
            {"shuffle": False, "tol": None, "max_iter": 3, "eta0": 0.5, "average": True},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_classifier_is_the_one_that_python_fits(run, labels, flags, parameters):
    X, y, content = labelled(labels)
    model = getattr(fastlin, models.MODELS[flags.split()[0]][0])(**parameters).fit(X, y)
    result = json.loads(run(content, f"--target y --json --model {flags}")[1])
    assert (result["terms"], result["classes"]) == (["intercept", "a", "b"], labels)
    expected = np.column_stack([model.intercept_, model.coef_]).squeeze()
    np.testing.assert_allclose(result["coef"], expected, rtol=1e-7, strict=True)
    headings = run(content, f"--target y --model {flags}")[1].splitlines()[0].split()
    assert headings == ["term", *map(str, labels[len(labels) == 2 :])]


def test_qda_shows_its_class_means_and_covariances(run):
    X, y, content = labelled(["p", "q"])
    result = json.loads(run(content, "--target y --model qda --json")[1])
    assert (result["terms"], result["n_obs"]) == (["a", "b"], 120)
    np.testing.assert_allclose(result["coef"][1], X[y == "q"].mean(axis=0))
    np.testing.assert_allclose(result["covariance"][1], np.cov(X[y == "q"].T, ddof=0))
    assert run(content, "--target y --model qda")[1].split()[:4] == ["mean", "of", "p", "q"]


@pytest.mark.filterwarnings("default")
def test_separation_is_reported(run):
    content = "x,y\n1,a\n2,a\n3,b\n4,b\n"
    code, out, err = run(content, "--target y --model logistic --C inf --json")
    assert (code, json.loads(out)["converged"], err.count("\n")) == (0, False, 1)
    assert "'x'" in err


def test_the_manual_names_every_flag():
    manual = (ROOT / "docs" / "cli.md").read_text().replace("--no-", "--")
    assert [
        name for name in models.PARAMETERS if f"`--{name.replace('_', '-')}" not in manual
    ] == []


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_plain_line(run):
    code, _, err = run("a,b,y\n1,1,2\n2,2,3\n4,4,4\n", "--target y")
    assert (code, err.count("\n")) == (0, 1)
    assert err.startswith("fastlin: warning: ")


def test_ctrl_c_leaves_no_traceback(run, monkeypatch):
    def interrupt(args):
        raise KeyboardInterrupt

    monkeypatch.setattr(fit, "make_model", interrupt)
    assert run(None, "--target price") == (130, "", "fastlin: interrupted\n")


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fastlin", "fit", HOUSES, "--target", "price"]
    with open(writer, "wb") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")
