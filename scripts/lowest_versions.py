"""Print pip constraints that hold each of Mayday's dependencies to its declared lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["aws"] + extras["otel"]:
    bounded = re.match(r"([\w.-]+)>=([\d.]+)", requirement)
    if not bounded:
        raise SystemExit(f"{requirement} needs a lower bound, as in name>=1.2")
    print(*bounded.groups(), sep="==")
