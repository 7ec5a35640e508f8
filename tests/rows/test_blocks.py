"""Taking and joining blocks keeps every column with its row, and long sweeps have many tasks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlin
from fastlin.rows.block import Block
from fastlin.rows.tasks import Tasks


def numbered(n_rows=40):
    """Every column holds the row's number."""
    rows = np.arange(n_rows)
    return Block(
        n_rows=n_rows,
        features=[rows[:, None] * np.ones(2)],
        targets=[rows + 0.0],
        weights=rows + 0.0,
        codes=(rows.astype("i4"),),
        levels=(tuple(range(n_rows)),),
        low=((0, rows[:, None] + 0.0),),
        labels=rows.astype("i4"),
        first_row=100,
    )


def columns(block):
    vectors = block.targets[0], block.weights, block.codes[0], block.labels
    return block.existing(np.column_stack([*block.features, *vectors, *dict(block.low).values()])).T


@pytest.mark.parametrize("rows", [slice(5, 30), slice(3, 40, 7), np.array([9, 2, 2])])
def test_take_keeps_the_columns_together(rows):
    for column in columns(numbered().take(rows)):
        assert_array_equal(column, np.arange(40)[rows])


@pytest.mark.parametrize("rows", [slice(5, 30), slice(3, 40, 7)])
def test_a_slice_has_only_the_rows_that_exist(rows):
    part = numbered().select(np.arange(0, 40, 2)).take(rows)
    expected = [row for row in range(40)[rows] if row % 2 == 0]
    assert (part.n_rows, part.first_row) == (len(expected), 100 + rows.start)
    assert columns(part).tolist() == [expected] * 7


def test_joined_blocks_match_their_levels_by_name():
    a = Block(2, [np.zeros(2)], codes=(np.int32([1, 0]),), levels=(("x", "y"),))
    b = Block(2, [np.ones(2)], weights=np.full(2, 3.0), codes=a.codes, levels=(("z", "x"),))
    both = Block.joined([a, b])
    assert [both.levels[0][code] for code in both.codes[0]] == ["y", "x", "x", "z"]
    assert both.weights.tolist() == [1, 1, 3, 3]


def test_each_pass_of_a_logistic_fit_is_cut_for_its_own_cost(monkeypatch):
    counts, cut = {}, Tasks._cut

    def counting(tasks, task):
        key = type(task).__name__, getattr(task, "hessian", False), tasks.n_rows
        counts[key] = len(slices := cut(tasks, task))
        return slices

    monkeypatch.setattr(Tasks, "_cut", counting)
    X = np.random.default_rng(0).normal(size=(200_000, 100))
    fastlin.LogisticRegression(C=np.inf).fit(X[:, 1:], X[:, 0] > X[:, 1])
    assert counts["CensusPass", False, len(X)] < 8
    assert counts["LikelihoodPass", True, len(X)] >= 32
