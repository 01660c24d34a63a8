"""Writes each op's C++ function, Python function and line of the manual from the table of ops.

usage: ./run python scripts/generate_ops.py
"""

import itertools
import re
import subprocess
import textwrap
from pathlib import Path

from headrace import _core

ROOT = Path(__file__).parents[1]
NOTE = "scripts/generate_ops.py writes this file from the table of ops in transforms/ops."
OWN = ["BatchLambda", "Lambda", "SampleLambda"]
TABLE = _core.op_table()

Parameter = tuple[str, str, str | None]

# For each kind of parameter: its C++ type, that as an Op::Argument, and its Python type.
KINDS = {
    "flag": ("bool", "Numbers({} ? 1 : 0).values", "bool"),
    "int": ("int", "Numbers({}).values", "int"),
    "limit": ("int", "Numbers({}).values", "int"),
    "number": ("double", "Numbers({}).values", "float"),
    "ints": ("const Numbers&", "{}.values", "int | Sequence[int]"),
    "numbers": ("const Numbers&", "{}.values", "float | Sequence[float]"),
    "value": ("const NumbersOrName&", "{}.value", "float | Sequence[float] | str"),
    "name": ("const std::string&", "{}", "str"),
    "filter": ("const std::string&", "{}", "str | Enum"),
    "policy": ("const std::string&", "{}", "str | Enum"),
    "dtype": ("DType", "std::string(name_of({}))", "Any"),
    "ops": ("const std::vector<Op>&", "", "Iterable[Any]"),
}


def python_default(kind: str, preset: str) -> str:
    if kind == "flag":
        return str(preset == "1")
    if not preset or kind == "limit":
        return "None"
    if preset[0].isalpha():
        return f'"{preset}"'
    return f"({preset.replace('/', ' / ')})" if "," in preset else preset


def cpp_default(kind: str, preset: str) -> str:
    if kind == "flag":
        return str(preset == "1").lower()
    if kind == "name" or preset[:1].isalpha():
        return f'"{preset}"'
    return f"{{{preset.replace('/', '.0 / ')}}}" if "," in preset or not preset else preset


def cpp_signature(name: str, parameters: list[Parameter], defaults: bool) -> str:
    shown = [
        f"{KINDS[kind][0]} {key}"
        + (f" = {cpp_default(kind, preset)}" if defaults and preset is not None else "")
        for key, kind, preset in parameters
    ]
    return f"Op {name}({', '.join(shown)})"


def wrapped(text: str, indent: str, width: int = 100) -> str:
    return textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent)


def cpp_header() -> str:
    declarations = "\n\n".join(
        f"{wrapped(doc, '// ')}\n{cpp_signature(name, parameters, True)};"
        for _, name, doc, parameters in TABLE
    )
    return f"""#pragma once

// The ops, with torchvision's names, defaults and distributions. docs/transforms.md describes
// each. All throw ArgumentError for a value that is out of range.
//
// {NOTE}

#include <string>
#include <vector>

#include "headrace/array.h"
#include "headrace/lambdas.h"
#include "headrace/op.h"

namespace headrace {{

// NOLINTBEGIN(readability-identifier-naming)

{declarations}

// NOLINTEND(readability-identifier-naming)

}}  // namespace headrace
"""


def cpp_source() -> str:
    text = f'// {NOTE}\n\n#include "headrace/transforms.h"\n\nnamespace headrace {{\n\n'
    for _, name, _, parameters in TABLE:
        pairs = [f'{{"{k}", {KINDS[kind][1].format(k)}}}' for k, kind, _ in parameters]
        holds = bool(parameters) and parameters[0][1] == "ops"
        arguments = f"{{{', '.join(pairs[holds:])}}}" + (", transforms" if holds else "")
        body = f'return Op::make("{name}", {arguments});'
        text += f"{cpp_signature(name, parameters, False)} {{ {body} }}\n\n"
    return text + "}  // namespace headrace\n"


def python_module() -> str:
    names = "".join(f'    "{n}",\n' for n in sorted([*(op[1] for op in TABLE), *OWN, "Op"]))
    text = f'''"""The ops that a Loader fuses, with torchvision's names and distributions.

Each function checks its arguments and returns a description. Without ToTensor or ToDtype, images
stay uint8. A Loader also takes torchvision's own ops of these names, v1 or v2.
"""

# {NOTE}
# mypy: disable-error-code="empty-body"

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

from ._callables import {", ".join(OWN)}
from ._core import Op
from ._ops import Container as _Container
from ._ops import native as _native

__all__ = [
{names}]
'''
    for _, name, doc, parameters in TABLE:
        lines = []
        for key, kind, preset in parameters:
            default = "" if preset is None else f" = {python_default(kind, preset)}"
            optional = " | None" if default == " = None" else ""
            lines.append(f"    {key}: {KINDS[kind][2]}{optional}{default},\n")
        made = "_Container" if parameters and parameters[0][1] == "ops" else "Op"
        listed = "\n" + "".join(lines) if lines else ""
        docstring = wrapped(f'"""{doc}"""', "    ")
        if "\n" in docstring:
            docstring = wrapped(f'"""{doc}', "    ", width=97) + '\n    """'
        text += f"\n\n@_native\ndef {name}({listed}) -> {made}:\n{docstring}\n"
    return text


def manual() -> str:
    text = ""
    for group, ops in itertools.groupby(TABLE, lambda op: op[0]):
        text += f"\n| {group.lower()} | |\n|---|---|\n"
        for _, name, doc, parameters in ops:
            shown = ", ".join(
                key if preset is None else f"{key}={python_default(kind, preset)}"
                for key, kind, preset in parameters
            )
            text += f"| `{name}({shown})` | {doc} |\n"
    page = (ROOT / "docs" / "transforms.md").read_text()
    return re.sub(r"(?s)(<!-- ops -->\n).*(\n<!-- end -->)", lambda m: m[1] + text + m[2], page)


FILES = {
    "include/headrace/transforms.h": cpp_header,
    "transforms/ops/transforms.cc": cpp_source,
    "python/headrace/transforms.py": python_module,
    "docs/transforms.md": manual,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        (ROOT / path).write_text(make())
    formatter = ROOT / ".env" / "lint" / "bin" / "clang-format"
    if formatter.exists():
        subprocess.run([formatter, "-i", *list(FILES)[:2]], cwd=ROOT, check=True)
    else:
        print("Now run clang-format on the C++ files; scripts/lint.sh installs it.")
