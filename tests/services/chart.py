"""The Helm chart, as it renders under the manual's values."""

import re
import subprocess
from pathlib import Path

import yaml

from tests.backends import program

PROJECT = Path(__file__).parents[2]
CHART = PROJECT / "deploy" / "chart"
MANUAL = (PROJECT / "docs/guides/kubernetes.md").read_text()
REPLICATED = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])


def helm(*arguments, values):
    command = [program("helm"), *arguments, "--values", "-"]
    return subprocess.run(command, input=yaml.safe_dump(values), capture_output=True, text=True)


def render(values):
    run = helm("template", "classifyd", CHART, values=values)
    assert run.returncode == 0, run.stderr
    return list(filter(None, yaml.safe_load_all(run.stdout)))


def pod_templates(values):
    """By component."""
    pods = [one["spec"]["template"] for one in render(values) if one["kind"] == "Deployment"]
    return {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in pods}


def environment(pod, secret):
    """What the kubelet would give the pod's container."""
    (container,) = pod["spec"]["containers"]
    variables = dict(secret) if container["envFrom"] else {}
    for variable in container["env"]:
        reference = variable.get("valueFrom", {}).get("secretKeyRef")
        variables[variable["name"]] = secret[reference["key"]] if reference else variable["value"]
    return variables
