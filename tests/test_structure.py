"""The package's layering, and the examples in its docstrings."""

import ast
import doctest
import graphlib
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import pyscene

ROOT = Path(__file__).parents[1]
MODULES = [
    name
    for _, name, _ in pkgutil.walk_packages(pyscene.__path__, "pyscene.")
    if not name.endswith(("__main__", "._C"))
]


def source(name):
    path = ROOT.joinpath(*name.split("."))
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )


def imports(name):
    """The modules that one imports, inside functions too."""
    for node in ast.walk(source(name)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pyscene"):
            for alias in node.names:
                yield next(
                    m
                    for m in (f"{node.module}.{alias.name}", node.module, "")
                    if m in MODULES or not m
                )


def test_neither_modules_nor_packages_import_each_other_in_a_cycle():
    modules = {name: set(imports(name)) - {"", name} for name in MODULES}
    packages = {}
    for name, others in modules.items():
        own = name.split(".")[1]
        packages.setdefault(own, set()).update({other.split(".")[1] for other in others} - {own})
    for graph in (modules, packages):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


@pytest.mark.parametrize("folder", ["pyscene", "bench"])
def test_no_package_uses_the_private_members_of_another(folder):
    owners, uses = {}, []
    for path in [*(ROOT / "pyscene").rglob("*.py"), *(ROOT / "bench").rglob("*.py")]:
        package = path.relative_to(ROOT).parts[: 1 + ("bench" not in path.relative_to(ROOT).parts)]
        for node in ast.walk(ast.parse(path.read_text())):
            names = [a.name for a in node.names] if isinstance(node, ast.ImportFrom) else []
            is_attribute = isinstance(node, ast.Attribute)
            if isinstance(node, ast.FunctionDef) or (
                is_attribute and isinstance(node.ctx, ast.Store)
            ):
                owners.setdefault(node.attr if is_attribute else node.name, set()).add(package)
            elif package[0] == folder:
                uses += [(name, package, path) for name in ([node.attr] if is_attribute else names)]
    private = [(n, p, path) for n, p, path in uses if n.startswith("_") and not n.endswith("__")]
    assert [(n, path.name) for n, p, path in private if p not in owners.get(n, {p})] == []


def public_functions():
    members = [getattr(pyscene, name) for name in pyscene.__all__]
    members += [getattr(pyscene.ops, name) for name in pyscene.ops.__all__]
    for owner in filter(inspect.isclass, list(members)):
        members += [member for name, member in vars(owner).items() if not name.startswith("_")]
    return list(filter(inspect.isfunction, members))


@pytest.mark.parametrize("function", public_functions(), ids=lambda function: function.__qualname__)
def test_a_public_function_names_its_arguments_and_has_an_example(function):
    text = function.__doc__ or ""
    assert ">>>" in text
    assert [
        p for p in inspect.signature(function).parameters if p != "self" and p not in text
    ] == []


@pytest.mark.parametrize("name", [name for name in MODULES if ">>>" in ast.unparse(source(name))])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert (failed, attempted > 0) == (0, True)
