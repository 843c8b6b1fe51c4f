"""Rules of plain code that no linter has."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

import bidsssm
from bidsssm.methods.registry import METHOD_FOR_A_NUMBER, method_names

SOURCE = Path(bidsssm.__file__).parent
TREES = {
    path.relative_to(SOURCE): ast.parse(path.read_text("utf-8"))
    for path in sorted(SOURCE.rglob("*.py"))
}
# Each method, and each family of estimators, has one of these for the same purpose.
OF_EACH_PACKAGE = {"__init__", "settings", "analysis", "report", "design", "estimators", "fitting"}


def places(is_wrong):
    return [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if is_wrong(node)
    ]


@pytest.mark.parametrize("name", ["own", "one", "said"])
def test_no_variable_has_a_name_that_says_nothing(name):
    def binds(node):
        if isinstance(node, ast.arg):
            return node.arg == name
        return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name

    assert places(binds) == []


def test_found_is_only_the_stored_fact_that_a_pattern_was_found():
    fields = {
        field.target
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
        for field in node.body
        if isinstance(field, ast.AnnAssign) and ast.unparse(field.annotation) == "bool | None"
    }

    def binds(node):
        if isinstance(node, ast.arg):
            return node.arg == "found"
        is_bound = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        return is_bound and node.id == "found" and node not in fields

    assert places(binds) == []


def test_no_conditional_expression_holds_another():
    def is_nested(node):
        inner = [child for child in ast.walk(node) if isinstance(child, ast.IfExp)]
        return len(inner) > 1

    assert places(lambda node: isinstance(node, ast.IfExp) and is_nested(node)) == []


def test_no_line_makes_several_assignments():
    def packs_and_unpacks(node):
        if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Tuple)):
            return False
        target = node.targets[0]
        if not isinstance(target, ast.Tuple):
            return False
        is_swap = set(map(ast.unparse, target.elts)) == set(map(ast.unparse, node.value.elts))
        return not is_swap

    assert places(packs_and_unpacks) == []


def test_no_two_modules_have_one_name():
    paths = defaultdict(list)
    for path in TREES:
        # A command has the name of the step that it runs.
        if path.stem not in OF_EACH_PACKAGE and path.parts[0] != "cli":
            paths[path.stem].append(str(path))
    assert [namesakes for namesakes in paths.values() if len(namesakes) > 1] == []


def test_no_code_outside_the_methods_names_one():
    # "outcome" is also a key of a study, and a differential is also a kind of stored decision.
    # "survival" is a word in the headers of users' tables.
    names = set(method_names()) - {METHOD_FOR_A_NUMBER, "differential", "survival"}
    named = places(lambda node: isinstance(node, ast.Constant) and node.value in names)
    assert [place for place in named if not place.startswith("methods/")] == []


def test_the_tests_mirror_the_source():
    packages = {path.parts[0] for path in TREES if len(path.parts) > 1}
    folders = {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
    assert folders == packages


def test_every_file_that_the_guide_for_contributors_names_exists():
    guide = (SOURCE.parent / "docs/contributing.md").read_text("utf-8")
    named = re.findall(r"`(\w+/[\w/.-]+)`", guide)
    assert len(named) > 40
    assert [n for n in named if not ((SOURCE / n).exists() or (SOURCE.parent / n).exists())] == []
