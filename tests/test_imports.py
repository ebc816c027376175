"""The package's modules import each other in one direction only, for their types as well."""

import ast
from graphlib import TopologicalSorter

from tests.support.places import ROOT

SOURCE = ROOT / "src"


def test_there_is_no_import_cycle():
    files = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    graph = {}
    for module, path in files.items():
        imports = [
            node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)
        ]
        named = {
            name
            for node in imports
            for each in node.names
            for name in (node.module, f"{node.module}.{each.name}")
        }
        graph[module] = named & files.keys()
    assert "fwdbwd.inference.core" in graph["fwdbwd.learning.objective"]
    TopologicalSorter(graph).prepare()  # which raises CycleError
