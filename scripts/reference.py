"""A MkDocs hook that makes a page of docstrings for each public module, and one for the results."""

import importlib
import inspect
import textwrap
from typing import Any

from mkdocs.structure.files import File

import jaxstab as js

MODULES = {"jaxstab": js} | {
    f"jaxstab.{name}": each for name in js.__all__ if inspect.ismodule(each := getattr(js, name))
}
# What calls give back. These classes are not for building.
RESULTS = """
    results.result.Result stats.estimate.Estimate core.trial.Trial questions.refits.refits.Refits
    questions.refits.selection.Selection questions.compare.Comparison questions.ranking.Influence
    questions.certify.Certificate questions.sample_size.SampleSize questions.worst.bracket.WorstCase
    questions.replicable.make.Replicated questions.replicable.law.OutputLaw
    questions.worst.supremum.WorstDistribution questions.worst.law.WorstLaw
    questions.tail.report.Tail
    questions.privacy.report.PrivacyAudit
    sweeps.store.stored.StoredSweep tables.data.TableData
"""


def on_config(config: Any) -> None:
    (reference,) = (each["Reference"] for each in config.nav if "Reference" in each)
    pages = [{name: f"reference/{name}.md"} for name in (*MODULES, "results")]
    reference[-1]["Python API"] = pages


def on_files(files: Any, config: Any) -> None:
    pages = {name: _module_page(name, module) for name, module in MODULES.items()}
    for name, text in (pages | {"results": _results_page()}).items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))


def _module_page(title: str, module: Any) -> str:
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    entries = [
        f"## {name}\n\n```python\n{_call(name, each)}\n```\n\n{_docstring(each)}"
        for name, each in public.items()
        if callable(each)
    ]
    return "\n\n".join([f"# {title}", inspect.getdoc(module).partition("\n")[0], *entries])


def _results_page() -> str:
    entries = ["# Results", "What calls give back."]
    for path in RESULTS.split():
        module, _, name = path.rpartition(".")
        kind = getattr(importlib.import_module(f"jaxstab.{module}"), name)
        entries.append(f"## {name}\n\n{_docstring(kind, members=True)}")
    return "\n\n".join(entries)


def _call(name: str, function: Any) -> str:
    """The signature without its annotations, which the docstring puts in words."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception's class
        return name
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    call = f"{name}{inspect.Signature(bare)}"
    return "\n".join(textwrap.wrap(call, 80, subsequent_indent="    ", break_on_hyphens=False))


def _docstring(each: Any, members: bool = False) -> str:
    """A class shows its methods if they are for users to call or to implement."""
    shown = members or inspect.isabstract(each) or each is js.Witness
    options = "filters: ['!^_']" if shown else "members: false"
    return f"::: {each.__module__}.{each.__qualname__}\n    options:\n      {options}"
