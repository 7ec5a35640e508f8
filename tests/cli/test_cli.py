"""`fastlin fit` prints the right coefficients, or one plain message."""

import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from class_oracles import class_problem

import fastlin
from fastlin.cli import fit, main, models

ROOT = Path(__file__).parents[2]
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
    np.testing.assert_allclose(result["se"], [[3**0.5], [0]], atol=1e-12)
    out = run(content, flags)[1]
    assert out.startswith("Target: y\n") and "\nTarget: z\n" in out
    assert out.count("2 used, 1 dropped") == 2


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--features a,b --level .9", {"level": 0.9}),
        ("--features a,b --cov HC1", {"cov": "HC1"}),
        ("--features a,b --weights-are frequency", {"weights": "frequency"}),
        ("--groups g", {"cov": "cluster", "groups": np.arange(120) % 20}),
    ],
)
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_summary_is_the_one_that_python_gives(run, flags, options, n_classes):
    (X, y), w = class_problem(120, 2, n_classes or 3), np.arange(120) % 3 + 1
    frame = pl.DataFrame({"a": X[:, 0], "g": np.arange(120) % 20, "b": X[:, 1], "w": w, "y": y})
    model = fastlin.LogisticRegression(C=np.inf) if n_classes else fastlin.LinearRegression()
    expected = model.fit(X, y, w).summary(X, y, w, **options)
    flags += " --target y --weights w --json" + " --model logistic --C inf" * bool(n_classes)
    result = json.loads(run(frame.write_csv(), flags)[1])
    assert (result["terms"], result["n_obs"]) == (["intercept", "a", "b"], 120)
    np.testing.assert_allclose(result.get("contrasts", result["coef"]), expected.coef, rtol=1e-6)
    for name in "se", "p_value", "conf_int", "loglik", "bic":
        np.testing.assert_allclose(result[name], getattr(expected, name), rtol=1e-5)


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
    lines = list(map(str.split, run(content, f"--target y --model {flags}")[1].splitlines()))
    if flags.startswith("logistic"):
        assert [str(labels[-1]), "vs", str(labels[0])] in [line[:3] for line in lines]
    else:
        assert ["term", *map(str, labels[len(labels) == 2 :])] in lines
    if flags.startswith("perceptron"):
        assert ["3", str(model.mistakes_[2])] in lines


@pytest.mark.parametrize(("model", "cure"), [("ridge", "--model linear"), ("logistic", "--C inf")])
def test_a_penalised_fit_names_the_flag_that_gives_errors(run, model, cure):
    assert cure in run(labelled([0, 1])[2], f"--target y --model {model}")[1]


def test_qda_shows_its_class_means_and_covariances(run):
    X, y, content = labelled(["p", "q"])
    result = json.loads(run(content, "--target y --model qda --json")[1])
    assert (result["terms"], result["n_obs"]) == (["a", "b"], 120)
    np.testing.assert_allclose(result["coef"][1], X[y == "q"].mean(axis=0))
    np.testing.assert_allclose(result["covariance"][1], np.cov(X[y == "q"].T, ddof=0))
    words = run(content, "--target y --model qda")[1].split()
    assert words[:4] + words[6:10] == ["class", "p", "q", "prior", "mean", "of", "p", "q"]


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


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs in a folder where m.npz holds y = 1 + 2 x + 10 [zip is 1], with zip 01 as reference."""

    def command(line, **files):
        for name, content in files.items():
            Path(f"{name}.csv").write_text(content)
        return main(line.split()), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    old = "x,zip,y\n0,01,1\n2,01,5\n0,1,11\n2,1,15\n"
    assert command("fit old.csv --target y --categorical zip --save m.npz", old=old)[0] == 0
    return command


def test_predict_keeps_every_row_and_its_identifiers(command):
    new = f"zip,id,x\n1,007,01\n01,{2**70},NA\n01,=1+1,-2.0\n1,-3,0\n"
    assert command("predict m.npz new.csv --keep id,x", new=new) == (
        0,
        f"id,x,prediction\n007,01,13.0\n{2**70},NA,\n'=1+1,-2.0,-3.0\n-3,0,11.0\n",
        "fastlin: 1 of 4 rows have an empty result\n",
    )
    assert command("predict m.npz new.csv")[1] == 'prediction\n13.0\n""\n-3.0\n11.0\n'
    assert command("predict m.npz new.csv --keep id", new="id,x,zip\n")[1] == "id,prediction\n"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("header", "row", "empty"),
    [
        ("x,id", "1,a", ","),
        ("x,id", "1,a", " , "),
        ("x,id", "1,a", '"",""'),
        ("x,id", "1,a", ",,,"),
        ("x\tid", "1\ta", "\t"),
        ("x id", "1 a", '"" ""'),
    ],
)
def test_a_row_of_empty_cells_gets_a_result_but_a_blank_line_does_not(
    command, header, row, empty, end
):
    command("fit few.csv --target y --save line.npz", few="x,y\n0,1\n2,5\n")
    new = end.join([header, empty, row, "", "  ", row, empty, ""])
    assert command("predict line.npz new.csv", new=new)[1] == 'prediction\n""\n3.0\n3.0\n""\n'
    assert command("predict line.npz new.csv --keep x")[1] == "x,prediction\n,\n1,3.0\n1,3.0\n,\n"


@pytest.mark.parametrize("header", ["x\n", ""])
@pytest.mark.parametrize("gap", ["", '""', "NA"])
def test_in_a_file_of_one_column_a_blank_line_is_a_gap(command, header, gap):
    command("fit few.csv --target y --save line.npz", few="x,y\n0,1\n2,5\n")
    new = f"{header}{gap}\n1\n{gap}\n1.5\n{gap}\n"
    assert command("predict line.npz new.csv", new=new)[1] == 'prediction\n""\n3.0\n""\n4.0\n""\n'


def test_every_reading_option_has_a_flag(command):
    rows = "".join(f"{d:02}/02/2024,{d * 86400} # day {d}\n" for d in range(1, 9))
    flags = "--no-header --comment # --skip-footer 1 --date-format %d/%m/%Y --na-values=?,-9"
    line = f"fit d.csv --target 1 --missing drop --json {flags}"
    result = json.loads(command(line, d=f"# sales\n{rows}?,1\n09/02/2024,-9.0\nend\n")[1])
    assert (result["n_obs"], result["n_dropped"]) == (8, 2)
    assert result["coef"][1] == pytest.approx(1)


def test_a_saved_model_keeps_the_marks_of_its_fit(command):
    command("fit few.csv --target y --na-values=-9 --save line.npz", few="x,y\n0,1\n2,5\n")
    assert command("predict line.npz new.csv", new="x\n-9\n1\n")[1] == 'prediction\n""\n3.0\n'


@pytest.mark.parametrize("form", ["csv", "gzip", "parquet"])
def test_standard_input_serves_several_sweeps(form):
    X, y, content = labelled([0, 1])
    data = gzip.compress(content.encode()) if form == "gzip" else content.encode()
    if form == "parquet":
        pl.read_csv(data).write_parquet(file := io.BytesIO())
        data = file.getvalue()
    line = "-m fastlin fit - --target y --model logistic --C inf --cov HC1 --json"
    result = json.loads(subprocess.check_output([sys.executable, *line.split()], input=data))
    expected = fastlin.LogisticRegression(C=np.inf).fit(X, y).summary(X, y, cov="HC1")
    np.testing.assert_allclose(result["se"], expected.se, rtol=1e-6)


def test_kept_identifiers_may_look_like_missing_marks(command):
    new = "id,x,zip\nNA,1,1\nnull,NA,1\n,1,1\n"
    out = command("predict m.npz new.csv --keep id", new=new)[1]
    assert out == "id,prediction\nNA,13.0\nnull,\n,13.0\n"


def test_predict_joins_files_into_parquet(command):
    files = {"a": "id,x,zip\n,1,1\n", "b": "zip,x,id\n01,,=a\n01,3,07\n"}
    assert command("predict m.npz a.csv b.csv --keep id --output p.parquet", **files)[0] == 0
    assert pl.read_parquet("p.parquet").rows() == [(None, 13.0), ("=a", None), ("07", 7.0)]
    pl.DataFrame({"id": [2**62 + 1, None], "x": [0, 1], "zip": ["1", "01"]}).write_parquet("c.pq")
    assert command("predict m.npz c.pq --keep id")[1] == f"id,prediction\n{2**62 + 1},11.0\n,3.0\n"


def test_predict_writes_dates_and_durations(command):
    days = np.array(["2024-01-01", "2024-01-02"], "M8[s]")
    fastlin.LinearDiscriminantAnalysis().fit([[0], [1], [4], [5]], days.repeat(2)).save("d.npz")
    pl.DataFrame({"wait": np.array([2000], "m8[ms]"), "x": [6]}).write_parquet("d.pq")
    out = command("predict d.npz d.pq --keep wait")[1]
    assert out == "wait,prediction\nPT2S,2024-01-02T00:00:00.000000\n"


@pytest.mark.parametrize(("policy", "cell"), [("reference", "3.0"), ("missing", '""')])
def test_unseen_levels_follow_the_fit_or_the_flag(command, policy, cell):
    expected = f"prediction\n{cell}\n"
    assert command(f"predict m.npz new.csv --unseen {policy}", new="x,zip\n1,9\n")[1] == expected
    command(f"fit old.csv --target y --categorical zip --unseen {policy} --save m.npz")
    assert command("predict m.npz new.csv")[1] == expected


def test_predict_labels_and_probabilities(command):
    content = "@x,y\n-3,=a\n-1,=a\n1,-2\n3,-2\n"
    command("fit c.csv --target y --model lda --save c.npz", c=content)
    out = command("predict c.npz new.csv --keep @x", new="@x\n-1\nNA\n0.25\n")[1]
    assert out == "'@x,prediction\n-1,'=a\nNA,\n0.25,-2\n"
    table = pl.read_csv(command("predict c.npz new.csv --proba")[1].encode())
    assert (table.columns, table.row(1)) == (["probability_-2", "probability_=a"], (None, None))
    np.testing.assert_allclose(table.row(2), fastlin.load("c.npz").predict_proba([[0.25]])[0])


def test_predict_by_position_and_for_several_targets(command):
    np.save("a.npy", [[1.0, 0, 5], [3, 1, 5], [11, 0, 6], [13, 1, 6]])
    command("fit a.npy --target 0 --categorical 2 --save a.npz")
    assert fastlin.load("a.npz").terms_ == ["x0", "x1[6]"]
    for flags in "--features 1,2", "--keep 0":
        table = pl.read_csv(command(f"predict a.npz a.npy {flags}")[1].encode())
        np.testing.assert_allclose(table["prediction"], [1, 3, 11, 13])
    command("fit two.csv --target u --target v --save two.npz", two="x,u,v\n0,1,0\n2,3,4\n")
    assert command("predict two.npz two.csv")[1] == "prediction_u,prediction_v\n1.0,0.0\n3.0,4.0\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("predict m.npz old.csv new.csv --output out.csv", "--unseen reference"),
        ("predict m.npz gap.csv --missing raise --output out.csv", "line 2"),
        ("predict m.npz *.csv --output ./old.csv", "inputs"),
        ("predict m.npz old.csv --output m.npz", "inputs"),
        ("predict m.npz old.csv --output out.csv.gz", ".parquet"),
        ("predict m.npz old.csv --keep zap", "Did you mean 'zip'"),
        ("predict m.npz old.csv --proba", "no probabilities"),
        ("predict old.csv m.npz", "not a fastlin model"),
        ("fit old.csv --target y --save old.csv", "inputs"),
        ("fit old.csv --target y --save nowhere/m.npz", "folder"),
        ("fit old.csv --target y --categorical y", "not a feature"),
        ("fit old.csv --target y --save n.npz --cov cluster", "--groups"),
        ("fit old.csv --target y --save n.npz --groups zap", "Did you mean 'zip'"),
        ("fit old.csv --target y --save n.npz --level 95", "0.95"),
        ("fit old.csv --target y --save n.npz --weights-are frequency", "with --weights"),
        ("fit old.csv --target y --save n.npz --model lda --cov HC1", "--model linear"),
        ("fit old.csv --target y --save n.npz --plot nowhere/p.png", "folder"),
        ("fit old.csv --target y --save n.npz --plot p.txt", ".png"),
        ("fit old.csv --target y --save p.png --plot ./p.png", "same file"),
        ("evaluate m.npz new.csv", "no column 'y'"),
    ],
)
def test_a_refusal_changes_no_file(command, line, words):
    command("predict m.npz old.csv --output out.csv", new="x,zip\n1,9\n", gap="x,zip\n,1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, out, err = command(line)
    assert (code, out, err.count("\n"), words in err) == (2, "", 1, True), err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_json_has_null_for_an_infinite_value(run):
    content = "x,y\n1,a\n2,a\n3,b\n4,b\n5,c\n7,c\n"
    out = run(content, "--target y --model lda --priors .5,.5,0 --json")[1]
    assert json.loads(out, parse_constant=pytest.fail)["coef"][2][0] is None


def test_evaluate_takes_its_columns_from_the_fit(command):
    command("fit w.csv --target y --weights w --save w.npz", w="x,w,y\n0,1,0\n0,1,2\n1,5,3\n")

    def squared_error(line, **files):
        return json.loads(command(f"evaluate w.npz {line} --json", **files)[1])["squared_error"]

    assert squared_error("a.csv", a="y,w,x\n2,3,0\n6,1,1\n") == pytest.approx(3)
    assert squared_error("a.csv --unweighted") == pytest.approx(5)
    assert squared_error("b.csv --target z --weights v", b="z,v,x\n3,2,0\n") == pytest.approx(4)
    assert "--unweighted" in command("evaluate w.npz old.csv")[2]


def test_evaluate_a_classifier_saved_from_python(command):
    model = fastlin.LinearDiscriminantAnalysis().fit([[0], [1], [4], [5]], list("aabb"))
    model.save("c.npz")
    code, _, err = command("evaluate c.npz c.csv", c="x,y\n0,a\n5,a\n5,b\n4,b\n")
    assert (code, "--target" in err) == (2, True)
    lines = list(map(str.split, command("evaluate c.npz c.csv --target y")[1].splitlines()))
    assert ["zero_one_loss", "0.25"] in lines
    assert lines[-4:-2] == [["a", "1", "1"], ["b", "0", "2"]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target a --features b", ["95% prediction", "residual of a"]),
        ("--target a --level .9 --cov HC1", ["90% confidence interval", "residual of a"]),
        ("--target a --target b --model ridge", ["residual of a", "residual of b"]),
        ("--target y --model logistic --C inf", ["q vs p", "<image"]),
        ("--target y --model qda", ["<image"]),
    ],
)
def test_pictures_suit_the_model(command, flags, words):
    pytest.importorskip("matplotlib")
    content = labelled(["p", "q"])[2]
    assert command(f"fit c.csv {flags} --save c.npz --plot p.svg", c=content)[::2] == (0, "")
    assert [word for word in words if word not in Path("p.svg").read_text()] == []
    assert command("evaluate c.npz c.csv --plot p.png")[::2] == (0, "")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_picture_keeps_the_model_and_its_table(command):
    pytest.importorskip("matplotlib")
    line = "fit c.csv --target y --features a --model qda --save c.npz --plot p.png"
    code, out, err = command(line, c=labelled(["p", "q"])[2])
    assert (code, "prior" in out, "two numeric" in err) == (2, True, True)
    assert (fastlin.load("c.npz").n_obs_, Path("p.png").exists()) == (120, False)


def test_matplotlib_is_checked_before_the_fit(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    code, _, err = command("fit old.csv --target y --save n.npz --plot p.png")
    assert (code, "pip install matplotlib" in err, Path("n.npz").exists()) == (2, True, False)


@pytest.mark.filterwarnings("default")
def test_thousands_of_indicators_are_announced_before_any_sum(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastlin.moments.passes.MomentsPass.planned", interrupt)
    rows = "x,tail,y\n" + "".join(f"{i},N{i % 2500},{i % 7}\n" for i in range(9000))
    err = command("fit big.csv --target y", big=rows)[2]
    assert "2,500 of them for 'tail'" in err and "--features" in err
    for flags in "--features x,tail", "--categorical tail", "--groups tail":
        assert "indicators" not in command(f"fit big.csv --target y {flags}")[2]


@pytest.mark.filterwarnings("default")
def test_a_fit_too_wide_for_a_summary_shows_its_coefficients(command):
    np.save("a.npy", table := np.random.default_rng(0).normal(size=(5, 21_000)))
    result = json.loads(command("fit a.npy --target 0 --model ridge --json")[1])
    expected = fastlin.Ridge().fit(table[:, 1:], table[:, 0])
    np.testing.assert_allclose(result["coef"][1:], expected.coef_)
    code, out, err = command("fit a.npy --target 0 --model ridge")
    assert (code, "x20998" in out, "only coefficients" in err) == (0, True, True)
