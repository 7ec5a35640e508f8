"""The registry, the public names and what type checkers see all agree."""

import ast
from pathlib import Path

import fastlin
from fastlin import registry
from fastlin.cli.models import PARAMETERS


def test_type_checkers_see_every_public_name():
    tree = ast.parse(Path(fastlin.__file__).read_text())
    (branch,) = (node for node in tree.body if isinstance(node, ast.If))
    homes = {alias.asname: node.module for node in branch.body for alias in node.names}
    assert homes.pop("plot") == "fastlin"
    assert homes == {name: getattr(fastlin, name).__module__ for name in fastlin.__all__}


def test_every_flag_is_a_parameter_of_its_model():
    for name, entry in registry.MODELS.items():
        assert set(entry.flags.split()) <= getattr(fastlin, name)().get_params().keys()
        assert set(entry.flags.split()) <= PARAMETERS.keys()
