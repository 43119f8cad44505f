"""The structure of the source is the one that docs/architecture.md describes."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import lepcvx

# Imports go down this list only.
LAYERS = [
    "__main__",
    "cli",
    "",
    "compare",
    "program",
    "api",
    "result",
    "answers",
    "views_builder",
    "effects",
    "report",
    "analysis",
    "estimators",
    "solve",
    "model",
    "summary",
    "formats",
    "evidence",
    "errors",
    "locking",
    "lazy_types",
]
MAX_DIRECTORY_MODULES = 20
PACKAGE = Path(lepcvx.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_bytes()
    )
    for path in PACKAGE.rglob("*.py")
    if "examples" not in path.relative_to(PACKAGE).parts
}


def iter_imports(tree):
    """Yield each lepcvx module that `tree` imports, inside functions and for annotations too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in TREES)
        elif isinstance(node, ast.ImportFrom) and node.module in TREES:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


def get_layer(module):
    return f"{module}.".split(".")[1]


IMPORTS = {module: set(iter_imports(tree)) for module, tree in TREES.items()}
LAYER_EDGES = {(get_layer(module), get_layer(target)) for module in IMPORTS for target in IMPORTS[module]}


def test_imports_go_down_the_layers():
    assert ("api", "analysis") in LAYER_EDGES
    assert [edge for edge in LAYER_EDGES if LAYERS.index(edge[0]) > LAYERS.index(edge[1])] == []


def test_imports_have_no_cycle():
    # static_order raises CycleError, which names the modules of the cycle.
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(TREES)


def test_renderers_and_effects_never_import_the_solver():
    solver_layers = {"analysis", "solve", "model"}
    assert [
        edge for edge in LAYER_EDGES if edge[0] in ("report", "effects") and edge[1] in solver_layers
    ] == []


def test_estimators_import_only_errors():
    targets = {target for layer, target in LAYER_EDGES if layer == "estimators"}
    assert targets <= {"estimators", "errors", "lazy_types"}


def test_directory_size_is_limited():
    module_counts = Counter(module.rpartition(".")[0] for module in TREES)
    assert max(module_counts.values()) <= MAX_DIRECTORY_MODULES


def test_class_names_are_unique():
    name_counts = Counter(
        node.name.lstrip("_")
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in name_counts.items() if count > 1] == []
