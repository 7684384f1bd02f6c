"""The public names, with what a program can pass to each."""

import inspect

import jaxstab as js

# What the public functions return, although no public name leads to their classes.
RETURNED = (
    "certify",
    "compare",
    "influence",
    "load_sweep",
    "sample_size",
    "worst_case",
    "worst_over",
)


def public():
    found = {name: getattr(js, name) for name in js.__all__}
    for prefix, module in list(found.items()):
        if inspect.ismodule(module):
            del found[prefix]
            found |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    return found | {
        f"{name}()": inspect.signature(found[name]).return_annotation for name in RETURNED
    }


def signatures():
    """By name: its parameters as [name, kind, default], or None for what is not called."""
    found = {}
    for name, thing in public().items():
        if not inspect.isclass(thing):
            found[name] = _parameters(thing)
            continue
        is_built_by_users = not name.endswith("()") and name not in ("Result", "Interrupted")
        found[name] = _parameters(thing.__init__) if is_built_by_users else None
        ours = [base for base in thing.__mro__ if base.__module__.startswith("jaxstab")]
        members = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
        for member in sorted(key for key in members if not key.startswith("_")):
            value = inspect.getattr_static(thing, member, None)
            is_method = callable(getattr(thing, member, None)) and not isinstance(value, property)
            found[f"{name}.{member}"] = _parameters(getattr(thing, member)) if is_method else None
    return found


def _parameters(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in parameters
        if each.name != "self"
    ]


def flags():
    import typer

    from jaxstab.cli.app import app

    commands = typer.main.get_command(app).commands
    return {name: sorted(o for p in each.params for o in p.opts) for name, each in commands.items()}
