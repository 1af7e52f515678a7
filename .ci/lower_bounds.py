"""Print each runtime dependency of pyproject.toml pinned to its lower bound, as requirements for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"]:
    if not (match := re.fullmatch(r"([\w.-]+)>=([\d.]+)", requirement)):
        raise SystemExit(f"pyproject.toml: {requirement!r} must be written name>=version, so that its bound is tested")
    print("==".join(match.groups()))
