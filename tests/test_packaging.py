"""setup.cfg against the source. tests/clients/test_install.py installs the package for real."""

import ast
import configparser
import re
import sys
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def normal(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_module_and_data_file_is_shipped():
    shipped = set()
    for package in SETUP["options"]["packages"].split():
        folder = ROOT / package.replace("parkes_im.tasks", "tasks").replace(".", "/")
        for pattern in ["*.py", *SETUP["options.package_data"].get(package, "").replace(",", " ").split()]:
            shipped.update(folder.glob(pattern))
    present = {path for top in ("parkes_im", "tasks") for path in (ROOT / top).rglob("[!.]*.*")}
    assert {path for path in present if path.parent.name != "__pycache__"} == shipped
    assert ROOT / "parkes_im/restoration/default.safetensors" in shipped


def test_the_dependencies_are_those_that_are_imported_and_each_has_a_tested_version():
    modules = {name for top in ("parkes_im", "tasks") for path in (ROOT / top).rglob("*.py") for name in imported(path)}
    modules -= {*sys.stdlib_module_names, "parkes_im", "yaml"}  # which only remakes a file that is shipped
    owners = {"casacore": "python-casacore", "erfa": "pyerfa", "sklearn": "scikit-learn"}
    extras = {name: lines.strip().splitlines() for name, lines in SETUP["options.extras_require"].items()}
    development = extras.pop("dev")
    declared = SETUP["options"]["install_requires"].strip().splitlines() + list(chain(*extras.values()))
    assert {normal(owners.get(name, name)) for name in modules} == set(map(normal, declared))
    pinned = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
    assert set(map(normal, declared + development)) <= set(map(normal, pinned))


def test_only_the_command_line_imports_the_tasks():
    """import-linter checks the other layers, but cannot see tasks/."""
    pattern = re.compile(r"^\s*(from|import) parkes_im(\.tasks| import .*\btasks\b)", re.MULTILINE)
    package = ROOT / "parkes_im"
    users = {path.relative_to(package).parts[0] for path in package.rglob("*.py") if pattern.search(path.read_text())}
    assert users == {"cli", "shell.py"}
