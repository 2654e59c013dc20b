"""Modules import in no circle, and those of Rust keep the order in docs/architecture.md."""

import ast
import graphlib
import re

from launch import ROOT

SOURCE = ROOT / "src"


def documented_order():
    table = (ROOT / "docs/architecture.md").read_text().split("| Module |")[1].split("\n\n")[0]
    first_cells = re.findall(r"^\| (.*?) \|", table, re.MULTILINE)
    return re.findall(r"`(\w+)`", " ".join(first_cells))


def names_after(prefix, code):
    """The first name of each path that begins with `prefix`, also within braces."""
    for found in re.finditer(rf"(?<![\w:]){prefix}(\w+|\{{[^;]*\}})", code):
        paths = found[1].removeprefix("{").removesuffix("}")
        while "{" in paths:
            paths = re.sub(r"\{[^{}]*\}", "", paths)
        yield from re.findall(r"(?:^|,)\s*(\w+)", paths)


def modules_of_root_names():
    """For each name that lib.rs offers, the modules that it comes from."""
    root, prelude = (SOURCE / "lib.rs").read_text().split("pub mod prelude")
    modules = {}
    for module, names in re.findall(r"^pub use (\w+)::([^;]+);", root, re.MULTILINE):
        modules |= {name: {module} for name in re.findall(r"\w+", names)}
    in_prelude = {it for name in names_after("crate::", prelude) for it in modules[name]}
    return modules | {"prelude": in_prelude}


def product_code(module):
    """By file, without comments and unit tests, which may run whole jobs."""
    for file in [*SOURCE.glob(f"{module}.rs"), *SOURCE.glob(f"{module}/**/*.rs")]:
        if not {"tests", "simulation"} & {*file.relative_to(SOURCE).with_suffix("").parts}:
            yield file, re.sub(r"//.*", "", file.read_text().split("\nmod tests {")[0])


def test_the_table_has_every_rust_module():
    assert sorted(documented_order()) == sorted(
        {it.stem for it in SOURCE.iterdir()} - {"lib", "main"}
    )


def test_each_rust_module_imports_only_from_those_above_it():
    order, offered, wrong = documented_order(), modules_of_root_names(), []
    for place, module in enumerate(order):
        for file, code in product_code(module):
            used = {it for name in names_after("crate::", code) for it in offered.get(name, [name])}
            wrong += [
                f"{file.relative_to(ROOT)} imports {it}" for it in used & {*order[place + 1 :]}
            ]
    assert not wrong


def test_python_modules_import_in_no_circle():
    """Imports within functions and those for type checkers count too."""
    imports = {}
    for file in (ROOT / "python/shardwise").glob("*.py"):
        imports[file.stem] = {
            node.module or name.name
            for node in ast.walk(ast.parse(file.read_text()))
            if isinstance(node, ast.ImportFrom) and node.level
            for name in node.names
        }
    # A circle raises an error that names it.
    assert set(graphlib.TopologicalSorter(imports).static_order()) == {*imports, "_native"}
