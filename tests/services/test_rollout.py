"""A rolling restart under load, with the chart's commands and environments as local processes.

The test plays Kubernetes' part: it starts a pod, adds it to nginx once it is ready, stops an old
one, and tells nginx of that a little late. It needs root, for each pod's own mounts and user.
"""

import os
import re
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import httpx
import pytest

from tests.backends import free_ports, program
from tests.servers import Process, api_client, eventually
from tests.service import ROWS, train
from tests.services.chart import environment, pod_templates

LAG_SECONDS = 2
NGINX = """
daemon off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    upstream pods {{ {servers} keepalive 8; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://pods;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_next_upstream off;  # A retry would hide a lost request.
        }}
    }}
}}
"""
READ_ONLY_ROOT = 'mount --bind "$0" "$0" && mount -o remount,bind,ro / && cd / && exec "$@"'
# The interpreter and the checkout may lie in root's home, so the pod's user may read everything.
READ_ALL = ("--inh-caps=-all,+dac_read_search", "--ambient-caps=+dac_read_search")

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


class Pod(Process):
    """The container's command, with a folder for its volume and loopback for its address."""

    def __init__(self, parent, template, secret):
        (self.port,), folder = free_ports(1), Path(mkdtemp(dir=parent))
        self.spec, (self.container,) = template["spec"], template["spec"]["containers"]
        user = self.spec["securityContext"]["runAsUser"]
        shutil.chown(folder, user)
        variables = {
            name: re.sub("^/data$", str(folder), value)
            for name, value in environment(template, secret).items()
        }
        local = {"--host=0.0.0.0": "--host=127.0.0.1", "--port=8000": f"--port={self.port}"}
        command = [
            *("unshare", "--mount", "sh", "-c", READ_ONLY_ROOT, folder),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *READ_ALL),
            *("env", "-i", f"PATH={Path(sys.executable).parent}"),
            *(f"{name}={value}" for name, value in variables.items()),
            *self.container["command"],
            *(local.get(argument, argument) for argument in self.container["args"]),
        ]
        super().__init__(folder, command)

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        if not (probe := self.container.get("readinessProbe")):
            return "Waiting for jobs" in self.log.read_text()
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{self.port}{probe['httpGet']['path']}"
            return httpx.get(url, trust_env=False).is_success

    def wait_for_exit(self):
        self.process.wait(self.spec["terminationGracePeriodSeconds"])


class Cluster:
    def __init__(self, stack, folder, secret):
        self.stack, self.folder, self.secret = stack, folder, secret
        (self.port,), self.servers, self.nginx = free_ports(1), [], None

    def start(self, template):
        pod = self.stack.enter_context(Pod(self.folder, template, self.secret))
        eventually(pod.is_ready)
        if "ports" in pod.container:
            self.route_to([*self.servers, pod])
        return pod

    def stop(self, pod):
        pod.process.send_signal(signal.SIGTERM)
        if pod in self.servers:
            time.sleep(LAG_SECONDS)
            self.route_to([other for other in self.servers if other is not pod])

    def route_to(self, servers):
        self.servers = servers
        lines = " ".join(f"server 127.0.0.1:{pod.port} max_fails=0;" for pod in servers)
        (self.folder / "nginx.conf").write_text(NGINX.format(servers=lines, port=self.port))
        if self.nginx:
            self.nginx.process.send_signal(signal.SIGHUP)
        else:
            command = [program("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]
            self.nginx = self.stack.enter_context(Process(self.folder, command))


@contextmanager
def under_load(client):
    """Counts the answers to four callers who predict, and to one who scores files."""
    done = threading.Event()

    def predict():
        answer = client.post("/models/loans/predict", json=ROWS)
        return answer.is_success and answer.json()["predictions"] == ["N", "Y"] and "predicted"

    def score():
        file = {"file": ("new.csv", b"age,loan\n21,2000\n30,18000\n")}
        answer = client.post("/models/loans/predict/file", files=file)
        while answer.status_code == 202:  # Its server stopped while the job was waiting.
            answer = client.get(f"/jobs/{answer.json()['id']}/result?wait=25")
        return answer.status_code == 200 and len(answer.text.splitlines()) == 3 and "scored"

    def repeat(call):
        deadline = time.monotonic() + 300
        return Counter(
            call() or "failed"
            for _ in iter(lambda: done.wait(0.02) or time.monotonic() > deadline, True)
        )

    with ThreadPoolExecutor(5) as pool:
        callers = [pool.submit(repeat, call) for call in [predict] * 4 + [score]]
        try:
            yield (counts := Counter())
        finally:
            done.set()
    for caller in callers:
        counts.update(caller.result())


def test_a_rolling_restart_loses_no_request_unless_draining_is_off(tmp_path, new_backend):
    backend = new_backend()
    secret = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    secret |= {"CLASSIFYD_API_KEYS": "admin:k", "CLASSIFYD_DATABASE_URL": backend["database_url"]}
    values = {"storageUrl": backend["storage_url"], "worker": {"replicas": 1}}
    old = pod_templates(values | {"server": {"replicas": 2, "drainSeconds": 5, "processes": 2}})
    new = pod_templates(values | {"server": {"replicas": 2, "drainSeconds": 0}})
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path, secret)
        pods = [(part, cluster.start(old[part])) for part in ("server", "server", "worker")]
        # Reloading nginx closes its idle connections to callers, which is no doing of the pods.
        headers = {"authorization": "Bearer k", "connection": "close"}
        client = stack.enter_context(api_client(f"http://127.0.0.1:{cluster.port}", 60, headers))
        train(client, "loans")

        with under_load(client) as drained:
            for part, pod in pods:
                cluster.start(new[part])
                cluster.stop(pod)
            for _, pod in pods:
                pod.wait_for_exit()
        with under_load(client) as abrupt:
            cluster.stop(cluster.servers[0])
    print(f"With draining: {dict(drained)}. Without: {dict(abrupt)}.")
    assert drained.keys() == {"predicted", "scored"}
    assert abrupt["failed"]
