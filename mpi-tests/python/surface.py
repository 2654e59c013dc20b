"""The public names of the package and the flags of its command, as lines of text.

`python surface.py` prints them, for the list that a release freezes.
"""

import inspect
import re
import subprocess
import sys

import shardwise as sw

PROCESSES = (
    "copy sum stats histogram quantile masks com radial flat-field bin snip xrf-roi xrf-fit pca"
)
COMMANDS = "inspect status failures verify merge preview export submit"


def of_function(name, function):
    yield name
    for place, it in enumerate(inspect.signature(function).parameters.values()):
        if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {it.name} at {place}"
        elif it.kind == it.KEYWORD_ONLY:
            yield f"{name} takes {it.name}"
        if it.default is not it.empty:
            yield f"{name} has {it.name}={it.default!r}"


def of_class(name, kind):
    yield name
    bases = [base.__name__ for base in kind.__mro__[1:]]
    yield from (f"{name} is a {base}" for base in bases if base in [*dir(sw), "Mapping"])
    own = [it for it in kind.__mro__ if it.__module__.startswith("shardwise")]
    for member in sorted(
        {it for base in own for it in [*vars(base), *inspect.get_annotations(base)]}
    ):
        value = getattr(kind, member, None)
        if member.startswith("_") and member != "__init__":
            continue
        is_made_by_users = name in ("Runner", "Step", "Store")
        if (inspect.isfunction(value) or inspect.ismethod(value)) and (
            member != "__init__" or is_made_by_users
        ):
            yield from of_function(f"{name}.{member}", value)
        elif member != "__init__":
            yield f"{name}.{member}"


def flags_of(words):
    command = [sys.executable, "-m", "shardwise", *words, "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    flags = re.findall(r"^ {2}(?:-\w, | {4})(--[\w-]+)", shown, re.MULTILINE)
    return [it for it in flags if it not in ("--help", "--json", "--quiet", "--verbose")]


def lines():
    for name in sorted(set(dir(sw)) - {"__version__"}):
        value = getattr(sw, name)
        yield from of_class(name, value) if inspect.isclass(value) else of_function(name, value)
    commands = [["run", name] for name in PROCESSES.split()] + [[it] for it in COMMANDS.split()]
    commands += [["plan", "copy"], *(["store", it] for it in ["create", "status", "merge"])]
    of_all_jobs = flags_of(["run", "copy"])
    for words in commands:
        for flag in flags_of(words):
            if (
                words == ["run", "copy"]
                or words[0] not in ("run", "plan")
                or flag not in of_all_jobs
            ):
                yield f"{' '.join(words)} {flag}"


if __name__ == "__main__":
    print(*lines(), sep="\n")
