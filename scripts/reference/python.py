"""The reference of the Python API, read from the source so that no version of Python shows."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .markdown import ROOT, code, heading_link, paragraphs, prose

# These classes also have members for lakeml's own use. Only those listed here are for users.
_USER_MEMBERS = {
    "Model": "id features precision head provenance predict scores out_of_range save export "
    "to_torch",
    "Dataset": "task features classes train validation test is_regression from_splits",
    "LogInput": "__init__",
    "Kernel": "btf symbols",
    "Modules": "load load_project unload missing",
    "KernelSlots": "statuses find status rollback set_mode set_guard",
    "Settings": "read read_all applied",
    "Programs": "require run run_workload in_background finally_running",
    "Files": "upload compile exists scratch temporary_folder",
}
# The classes of a Kernel's attributes, whose methods are shown as ``Kernel.files.upload``.
_KERNEL_PARTS = {
    "modules": "Modules",
    "slots": "KernelSlots",
    "settings": "Settings",
    "programs": "Programs",
    "files": "Files",
}
_LINE_LENGTH = 88


def _path(module: str) -> Path:
    path = ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if (path / "__init__.py").exists() else path.with_suffix(".py")


@cache
def _source(module: str) -> str:
    return _path(module).read_text("utf-8")


@cache
def _statements(module: str) -> list[ast.stmt]:
    """Return a module's top-level statements, with those under ``if TYPE_CHECKING``."""
    body = ast.parse(_source(module)).body
    return [inner for node in body for inner in (node.body if isinstance(node, ast.If) else [node])]


def _name_of(node: ast.stmt) -> str:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
    return node.name if isinstance(node, ast.FunctionDef | ast.ClassDef) else ""


def _definitions(module: str, name: str) -> list[tuple[str, ast.stmt]]:
    """Follow lakeml's imports of a name, and return its definitions with their modules."""
    for node in _statements(module):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("lakeml"):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return _definitions(str(node.module), alias.name)
    return [(module, node) for node in _statements(module) if _name_of(node) == name]


def _annotation(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ast.unparse(node) if node else ""


def _parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
    text = ": ".join(filter(None, [argument.arg, _annotation(argument.annotation)]))
    return f"{text} = {ast.unparse(default)}" if default else text


def _parameters(arguments: ast.arguments) -> list[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
    texts = list(map(_parameter, positional, defaults))
    if arguments.posonlyargs:
        texts.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg or arguments.kwonlyargs:
        texts.append(f"*{_parameter(arguments.vararg) if arguments.vararg else ''}")
    texts += map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    return [*texts, f"**{_parameter(arguments.kwarg)}"] if arguments.kwarg else texts


def _signature(name: str, function: ast.FunctionDef) -> str:
    """Return how a function is called, on several lines if it is long."""
    parameters = [text for text in _parameters(function.args) if text not in ("self", "cls")]
    returns = _annotation(function.returns) or "None"
    end = ")" if returns == "None" else f") -> {returns}"
    if len(line := f"{name}({', '.join(parameters)}{end}") <= _LINE_LENGTH:
        return line
    return f"{name}(\n" + "".join(f"    {parameter},\n" for parameter in parameters) + end


def _comment(module: str, node: ast.stmt) -> str:
    """Return the comment directly above a statement."""
    above = "\n".join(_source(module).splitlines()[: node.lineno - 1])
    match = re.search(r"(?:\n *#.*)+\Z", above)
    return re.sub(r"\n *# ?", " ", match[0]) if match else ""


def _members(module: str, cls: ast.ClassDef) -> dict[str, tuple[str, ast.stmt]]:
    """Return a class's members by name, with those that it inherits from lakeml's classes."""
    members: dict[str, tuple[str, ast.stmt]] = {}
    for base in cls.bases:
        for home, parent in _definitions(module, ast.unparse(base)):
            members |= _members(home, parent) if isinstance(parent, ast.ClassDef) else {}
    for node in filter(_name_of, cls.body):
        _, inherited = members.get(_name_of(node), ("", None))
        # An override without a docstring is described by the method that it overrides.
        is_override = isinstance(node, ast.FunctionDef) and isinstance(inherited, ast.FunctionDef)
        if not is_override or ast.get_docstring(node) or node.name == "__init__":
            members[_name_of(node)] = module, node
    return members


def _function(name: str, function: ast.FunctionDef) -> Iterator[str]:
    decorators = [ast.unparse(decorator) for decorator in function.decorator_list]
    if any(decorator.endswith("property") for decorator in decorators):
        signature = f"{name}: {_annotation(function.returns)}" if function.returns else name
    else:
        signature = _signature(name, function)
    is_manager = any(decorator.endswith("contextmanager") for decorator in decorators)
    yield f"```python\n{'@contextmanager' + chr(10) if is_manager else ''}{signature}\n```"
    yield from paragraphs(ast.get_docstring(function) or "")


def _class(module: str, cls: ast.ClassDef, title: str) -> Iterator[str]:
    members, docstring = _members(module, cls), ast.get_docstring(cls) or ""
    constructors = [members[name] for name in ("__init__", "__new__") if name in members]
    if cls.name in _USER_MEMBERS:
        names = _USER_MEMBERS[cls.name].split()
        if unknown := [name for name in names if name not in members]:
            raise SystemExit(f"{__file__}: {cls.name} has no {', '.join(unknown)}")
        members = {name: members[name] for name in names}
        constructors = constructors if "__init__" in names else []
    for _, node in constructors:
        assert isinstance(node, ast.FunctionDef)
        yield f"```python\n{_signature(cls.name, node).removesuffix(' -> Self')}\n```"
    yield from paragraphs(docstring)
    public = [member for name, member in members.items() if not name.startswith("_")]
    yield "\n".join(
        f"- {code(_field(node))} {prose(_comment(home, node))}".rstrip()
        for home, node in public
        if isinstance(node, ast.AnnAssign)
    )
    for _, node in public:
        if isinstance(node, ast.FunctionDef):
            yield f"#### {code(f'{title}.{node.name}')}"
            yield from _function(node.name, node)
    for attribute, name in _KERNEL_PARTS.items() if cls.name == "Kernel" else ():
        home, part = _definitions(module, name)[0]
        assert isinstance(part, ast.ClassDef)
        yield f"### {code(f'Kernel.{attribute}')}"
        yield from _class(home, part, f"Kernel.{attribute}")


def _field(node: ast.AnnAssign) -> str:
    return re.sub(r"field\(default_factory=(\w+)\)", r"\1()", ast.unparse(node))


def _entry(module: str, name: str) -> Iterator[str]:
    # After a function's overloads comes its implementation.
    home, node = _definitions(module, name)[-1]
    yield f"### {code(f'{module}.{name}')}"
    if isinstance(node, ast.FunctionDef):
        yield from _function(name, node)
    elif isinstance(node, ast.ClassDef):
        yield from _class(home, node, name)
    else:
        yield f"```python\n{ast.unparse(node)}\n```"
        yield prose(_comment(home, node))


def blocks() -> Iterator[str]:
    """Yield a section for each module that has ``__all__``."""
    paths = (path for path in ROOT.glob("lakeml/**/*.py") if "\n__all__" in path.read_text("utf-8"))
    dotted = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths)
    modules = sorted(name.removesuffix(".__init__") for name in dotted)
    yield "\n".join(f"- {heading_link(module)}" for module in modules)
    for module in modules:
        yield f"## {code(module)}"
        yield from paragraphs(ast.get_docstring(ast.parse(_source(module))) or "")
        _, listing = _definitions(module, "__all__")[0]
        assert isinstance(listing, ast.Assign)
        for name in ast.literal_eval(listing.value):
            yield from _entry(module, name)
