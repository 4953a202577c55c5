"""Describes the package's public names, and compares two such descriptions.

A description maps each dotted name to the facts that a program may rely on.
"""

import ast
import importlib
import inspect
import types

# Users call the constructors of these classes. Daglane makes the instances of the others.
_CONSTRUCTED = {"Constant", "InputNode", "Mesh", "MultiOutputNode"}
_PROTOCOLS = {"__await__", "__enter__", "__exit__", "__getitem__"}

_KEYWORD = ("positional_or_keyword", "keyword_only")


def _signature(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        pass
    # A function of a C++ extension has its signature on the first line of its docstring.
    try:
        tree = ast.parse(f"def {(function.__doc__ or '').partition(chr(10))[0]}: ...")
    except SyntaxError:
        return None
    [definition] = tree.body
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return inspect.signature(eval(f"lambda {ast.unparse(definition.args)}: None", {}))


def _function(function, takes_self=False):
    if (signature := _signature(function)) is None:
        return {"kind": "function"}
    parameters = [
        {"name": each.name, "kind": each.kind.name.lower()}
        | ({} if each.default is each.empty else {"default": repr(each.default)})
        for each in signature.parameters.values()
    ]
    if takes_self and parameters and parameters[0]["kind"] != "var_positional":
        del parameters[0]
    return {"kind": "function", "parameters": parameters}


def _members(name, cls):
    """Describes a class's public methods and attributes, but not those from Python's own bases."""
    found = {}
    for base in cls.__mro__:
        if base.__module__ in ("builtins", "enum", "abc"):
            continue
        for member in [*vars(base), *inspect.get_annotations(base)]:
            if member.startswith("_") and member not in _PROTOCOLS:
                continue
            value = inspect.getattr_static(cls, member, None)
            if isinstance(value, staticmethod | classmethod):
                found[f"{name}.{member}"] = _function(getattr(cls, member))
            elif member in _PROTOCOLS or not callable(value):
                found[f"{name}.{member}"] = {"kind": "attribute"}
            else:
                found[f"{name}.{member}"] = _function(value, takes_self=True)
    return found


def public_names(module):
    """Returns a module's `__all__`. A module that has none promises its exception classes."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Exception) and not name.startswith("_")
    ]


def describe(modules):
    """Describes the public names of some modules, each of which may be given by its name."""
    objects, surface = {}, {}
    for module in modules:
        if isinstance(module, str):
            module = importlib.import_module(module)
        for name in public_names(module):
            objects[f"{module.__name__}.{name}"] = getattr(module, name)
    classes = {name: value for name, value in objects.items() if isinstance(value, type)}

    for name, value in objects.items():
        if isinstance(value, type):
            bases = [other for other, cls in classes.items() if issubclass(value, cls)]
            bases += [base.__name__ for base in value.__mro__ if base.__module__ == "builtins"]
            surface[name] = {
                "kind": "class",
                "bases": sorted(set(bases) - {name, "object"}),
                "abstract": sorted(getattr(value, "__abstractmethods__", ())),
            }
            if name.rpartition(".")[2] in _CONSTRUCTED:
                surface[f"{name}.__init__"] = _function(value.__init__, takes_self=True)
            surface |= _members(name, value)
        elif callable(value):
            surface[name] = _function(value)
        else:
            surface[name] = {"kind": "attribute"}
            if not isinstance(value, types.ModuleType | str):
                surface |= _members(name, type(value))
    return surface


def _counterpart(parameter, position, now):
    """Returns the parameter that now takes what an old one took, if there is one."""
    kind = parameter["kind"]
    if kind == "keyword_only":
        same = [each for each in now if each["name"] == parameter["name"]]
        return same[0] if same and same[0]["kind"] in _KEYWORD else None
    if kind == "var_keyword":
        return next((each for each in now if each["kind"] == kind), None)
    if position >= len(now):
        return None
    candidate = now[position]
    fits = {
        "positional_only": candidate["kind"] in ("positional_only", "positional_or_keyword"),
        "positional_or_keyword": (candidate["kind"], candidate["name"])
        == (kind, parameter["name"]),
        "var_positional": candidate["kind"] == kind,
    }
    return candidate if fits[kind] else None


def _signature_breaks(name, promised, now):
    matched = []
    for position, parameter in enumerate(promised):
        if (counterpart := _counterpart(parameter, position, now)) is None:
            yield f"{name} no longer takes {parameter['name']} as it did"
            continue
        matched.append(counterpart)
        if "default" in parameter and parameter["default"] != counterpart.get("default"):
            yield f"{name} has changed the default of {parameter['name']}"
    for parameter in now:
        is_optional = "default" in parameter or parameter["kind"].startswith("var_")
        if parameter not in matched and not is_optional:
            yield f"{name} now requires {parameter['name']}"


def breaks(promised, current):
    """Returns a sentence for each way in which `current` breaks a program that uses `promised`."""
    found = []
    for name, old in promised.items():
        if (new := current.get(name)) is None:
            found.append(f"{name} is gone")
        elif old["kind"] != new["kind"]:
            found.append(f"{name} has changed from {old['kind']} to {new['kind']}")
        elif old["kind"] == "class":
            lost = set(old["bases"]) - set(new["bases"])
            found += [f"{name} is no longer a subclass of {base}" for base in sorted(lost)]
            added = set(new["abstract"]) - set(old["abstract"])
            found += [f"a subclass of {name} must now define {each}" for each in sorted(added)]
        elif "parameters" in old and "parameters" not in new:
            found.append(f"the signature of {name} can no longer be read")
        elif "parameters" in old:
            found += _signature_breaks(name, old["parameters"], new["parameters"])
    return found
