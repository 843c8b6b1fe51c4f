import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bidsssm.estimators.solvers import cache_folder, compiled

pytestmark = pytest.mark.slow

ESTIMATORS = Path(compiled.__file__).parents[1]
SOLVER = "from .compiled import compiled\n{}\n@compiled\ndef {}():\n    return {}\n"
USE = """
import sys, tempfile
import numba

writable = tempfile.TemporaryFile

def refuse(dir):
    if "bidsssm-solvers-" not in str(dir):
        raise OSError(30, "Read-only file system")
    return writable(dir=dir)

if "read-only" in sys.argv:  # file modes do not bind root
    tempfile.TemporaryFile = refuse
from solvers.outer import outer
print(outer(), "loaded" if outer.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "solvers"
    folder.mkdir()
    shutil.copy(compiled.__file__, folder)
    shutil.copy(cache_folder.__file__, folder)
    (folder / "inner.py").write_text(SOLVER.format("", "inner", "1"))
    (folder / "outer.py").write_text(SOLVER.format("from .inner import inner", "outer", "inner()"))
    return folder


def use(package, *arguments, **variables):
    command = [sys.executable, "-B", "-c", USE, *arguments]
    variables["HOME"] = package / "inner.py" / "no-home"
    return subprocess.run(
        command, cwd=package.parent, env=variables, capture_output=True, text=True, check=True
    )


def test_a_read_only_cache_is_used_until_a_called_solver_changes(package):
    given = {"NUMBA_CACHE_DIR": package / "given"}
    assert use(package, **given).stdout == "1 compiled\n"
    assert use(package, "read-only", **given).stdout == "1 loaded\n"
    (package / "inner.py").write_text(SOLVER.format("", "inner", "2"))
    assert use(package, **given).stdout == "2 compiled\n"


def test_with_nowhere_to_write_it_runs_and_says_so_once(package):
    result = use(package, "read-only")
    assert result.stdout == "1 compiled\n"
    assert result.stderr.count("set NUMBA_CACHE_DIR") == 1


def test_the_warm_up_reaches_every_solver_that_python_calls():
    solvers, called = set(), set()
    for path in ESTIMATORS.rglob("*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if "compiled" in map(ast.unparse, getattr(node, "decorator_list", ())):
                solvers.add(node.name)
            else:
                called |= {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
    script = (
        "import cProfile; from bidsssm.estimators.warm_up import warm_up; cProfile.run('warm_up()')"
    )
    profile = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, text=True
    )
    assert "ascend" in solvers & called
    assert [name for name in solvers & called if f"({name})" not in profile] == []
