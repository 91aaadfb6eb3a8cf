"""Running a manual's commands as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def blocks(text, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_script(script, server, folder, **variables):
    """Return what it prints. `server` stands for the one at the default address."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables |= {"no_proxy": "*", "PATH": path, "CLASSIFYD_URL": server.url}
    script = script.replace("localhost:8000", server.url)
    return subprocess.check_output(
        script, shell=True, cwd=folder, env=os.environ | variables, text=True
    )
