"""Rules for the package's structure, checked on its syntax trees."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import torchhyp

# A module may import only from its own layer and those before it.
LAYERS = [
    *("version", "errors", "units", "tensors", "rng", "progress", "pyro_imports"),
    *("kernels", "numerics"),
    *("special", "likelihoods", "psd", "distributions", "losses"),
    *(
        "io",
        "reporting",
        "spectra",
        "simulation",
        "lisa",
        "models",
        "inference",
        "plots",
        "analysis",
    ),
    *("integrations", "studies", "batch", "cli", "__main__", "__init__"),
]
ROOT = Path(torchhyp.__file__).parent
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in sorted(ROOT.rglob("*.py"))
}


def iter_nodes(node_type):
    for module, tree in TREES.items():
        yield from ((module, node) for node in ast.walk(tree) if isinstance(node, node_type))


def iter_imports():
    """Yield (module, imported module), including deferred and type-only imports."""
    for module, node in iter_nodes(ast.ImportFrom):
        if node.level:
            source = module.split(".")[: -node.level] + ([node.module] if node.module else [])
            for alias in node.names:
                suffixes = [alias.name], [alias.name, "__init__"], [], ["__init__"]
                candidates = (".".join(source + suffix) for suffix in suffixes)
                yield module, next(name for name in candidates if name in TREES)


def get_layer_index(module):
    return LAYERS.index(module.split(".")[0])


def test_package_imports_itself_only_by_relative_name():
    """The other tests follow relative imports only."""
    names = [(module, node.module) for module, node in iter_nodes(ast.ImportFrom) if not node.level]
    names += [(module, a.name) for module, node in iter_nodes(ast.Import) for a in node.names]
    assert not [(module, name) for module, name in names if name.split(".")[0] == "torchhyp"]


def test_modules_import_only_from_earlier_layers():
    assert not {
        (module, imported)
        for module, imported in iter_imports()
        if get_layer_index(imported) > get_layer_index(module)
    }


def test_imports_have_no_cycle():
    graph = graphlib.TopologicalSorter()
    for module, imported in iter_imports():
        graph.add(module, imported)
    graph.prepare()  # raises CycleError, which lists the modules


def test_inference_imports_no_concrete_model():
    assert not {
        (module, imported)
        for module, imported in iter_imports()
        if module.startswith("inference.") and re.match(r"models\.(binned|spline|signal)", imported)
    }


def test_class_names_are_unique():
    modules_by_name = defaultdict(list)
    for module, node in iter_nodes(ast.ClassDef):
        modules_by_name[node.name].append(module)
    assert not {name: modules for name, modules in modules_by_name.items() if len(modules) > 1}


def test_command_line_flags_occur_only_in_cli():
    docstrings = {node.value for _, node in iter_nodes(ast.Expr)}
    assert not [
        (module, flag)
        for module, node in iter_nodes(ast.Constant)
        if isinstance(node.value, str) and node not in docstrings and not module.startswith("cli.")
        for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", node.value)
    ]
