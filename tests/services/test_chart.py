"""The Helm chart, and a real Kubernetes API server on loopback. No pod runs."""

import json
import signal
import ssl
import subprocess
from contextlib import closing, suppress
from importlib.metadata import version

import httpx
import pytest
import yaml

from app.settings import Settings
from tests.backends import Daemon, free_ports, program
from tests.servers import eventually
from tests.services.chart import CHART, REPLICATED, environment, helm, pod_templates, render

EXTRAS = {
    "env": {"CLASSIFYD_MAX_KEY_BYTES": 20_000_000_000, "CLASSIFYD_NO_AUTH": False},
    "image": {"pullSecrets": [{"name": "registry"}], "tag": "1"},
    "volume": {"storageClass": "fast"},
    "podAnnotations": {"a": "b"},
    "podLabels": {"team": "ml"},
    "nodeSelector": {"pool": "ml"},
    "tolerations": [{"key": "ml", "operator": "Exists"}],
    "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
}
EXAMPLES = {"alone": {}, "replicated": REPLICATED, "extras": EXTRAS}
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: servicemonitors.monitoring.coreos.com }
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: { kind: ServiceMonitor, plural: servicemonitors }
  versions:
    - name: v1
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
"""


class Etcd(Daemon):
    stop_signal = signal.SIGKILL

    def prepare(self):
        self.url, self.peer_url = (f"http://127.0.0.1:{port}" for port in free_ports(2))

    def command(self):
        return [
            *(program("etcd"), f"--initial-cluster=default={self.peer_url}"),
            *(f"--{kind}-client-urls={self.url}" for kind in ("listen", "advertise")),
            *(f"--{kind}-peer-urls={self.peer_url}" for kind in ("listen", "initial-advertise")),
        ]

    def answers(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success


class ApiServer(Daemon):
    stop_signal = signal.SIGKILL

    def __init__(self, etcd):
        super().__init__()
        self.etcd = etcd

    def prepare(self):
        (self.port,) = free_ports(1)
        certify = [
            *(program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"),
            *("-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", "key.pem", "-out", "cert.pem"),
        ]
        subprocess.run(certify, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text("secret,tester,1,system:masters\n")
        url, certificate = f"https://127.0.0.1:{self.port}", str(self.folder / "cert.pem")
        self.client = httpx.Client(
            base_url=url,
            headers={"authorization": "Bearer secret"},
            verify=ssl.create_default_context(cafile=certificate),
            trust_env=False,
            timeout=60,
        )
        self.helm_options = [
            *("--kubeconfig=/dev/null", f"--kube-apiserver={url}"),
            *("--kube-token=secret", f"--kube-ca-file={certificate}"),
        ]

    def command(self):
        return [
            *(program("kube-apiserver"), f"--etcd-servers={self.etcd.url}"),
            *("--bind-address=127.0.0.1", f"--secure-port={self.port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem"),
            *("--token-auth-file=tokens.csv", "--service-account-issuer=tests"),
            *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
            "--disable-admission-plugins=ServiceAccount",  # No controller makes the accounts.
        ]

    def answers(self):
        with suppress(httpx.TransportError):
            return self.client.get("/readyz").is_success

    def create(self, namespace, manifest, **query):
        group, kind = manifest["apiVersion"], manifest["kind"].lower()
        root = "/api/v1" if group == "v1" else f"/apis/{group}"
        within = f"/namespaces/{namespace}" if namespace else ""
        path = f"{root}{within}/{kind}{'es' if kind.endswith('s') else 's'}"
        return self.client.post(path, json=manifest, params={"fieldValidation": "Strict", **query})


@pytest.fixture(scope="module")
def kubernetes():
    with Etcd() as etcd, ApiServer(etcd) as server, closing(server.client):
        server.create(None, yaml.safe_load(SERVICE_MONITORS)).raise_for_status()
        eventually(lambda: server.client.get("/apis/monitoring.coreos.com/v1").is_success)
        yield server


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_api_server_takes_the_chart_and_admits_its_pods_as_restricted(kubernetes, example):
    def try_pod(template):
        metadata = template["metadata"] | {"name": "pod"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        return kubernetes.create(example, pod, dryRun="All")

    values, labels = EXAMPLES[example], {"pod-security.kubernetes.io/enforce": "restricted"}
    lint = helm("lint", "--strict", CHART, values=values)
    assert lint.returncode == 0, lint.stdout
    namespace = {"kind": "Namespace", "metadata": {"name": example, "labels": labels}}
    kubernetes.create(None, {"apiVersion": "v1"} | namespace).raise_for_status()
    for manifest in render(values):
        response = kubernetes.create(example, manifest, dryRun="All")
        assert (response.status_code, response.headers.get("warning")) == (201, None), response.text
    for template in pod_templates(values).values():
        assert (response := try_pod(template)).status_code == 201, response.text
        del template["spec"]["securityContext"]
        assert try_pod(template).status_code == 403

    options = [f"--namespace={example}", *kubernetes.helm_options]
    for action in (["install"], ["upgrade", "--set=image.tag=next"]):
        run = helm(*action, "classifyd", CHART, *options, values=values)
        assert run.returncode == 0, run.stderr
    subprocess.run([program("helm"), "uninstall", "classifyd", *options], check=True)
    claims = kubernetes.client.get(f"/api/v1/namespaces/{example}/persistentvolumeclaims").json()
    kept = [claim for claim in claims["items"] if "deletionTimestamp" not in claim["metadata"]]
    assert len(kept) == (0 if example == "replicated" else 1)


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_rendered_variables_are_valid_settings(monkeypatch, example):
    pods = pod_templates(EXAMPLES[example])
    variables = environment(pods["server"], {"CLASSIFYD_DATABASE_URL": "postgresql://db"})
    known = {f"CLASSIFYD_{name.upper()}" for name in Settings.model_fields}
    for name, value in variables.items():
        if name.startswith("CLASSIFYD_"):
            assert name in known
            monkeypatch.setenv(name, value)
    settings, grace = Settings(), pods["server"]["spec"]["terminationGracePeriodSeconds"]
    assert settings.drain_seconds + settings.shutdown_seconds < grace
    assert settings.job_slots == (0 if "worker" in pods else 1)
    if example == "replicated":
        assert json.loads(settings.oidc_roles) == REPLICATED["env"]["CLASSIFYD_OIDC_ROLES"]


def test_the_service_and_the_budget_select_the_servers_alone():
    manifests, pods = {one["kind"]: one for one in render(REPLICATED)}, pod_templates(REPLICATED)
    for selector in (
        manifests["Service"]["spec"]["selector"],
        manifests["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"],
    ):
        labels = {name: pod["metadata"]["labels"] for name, pod in pods.items()}
        assert [name for name in pods if selector.items() <= labels[name].items()] == ["server"]
    scraped = manifests["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert scraped.items() <= manifests["Service"]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"server": {"replicas": 2}}, "Several pods need"),
        ({"worker": {"replicas": 1}}, "Several pods need"),
        ({"storageUrl": "file:///data"}, "must be s3://"),
        ({"storageUrl": "s3://b", "secretName": ""}, "needs secretName"),
        ({"env": {"CLASSIFYD_API_KEYS": "admin:k"}}, "is a secret"),
        ({"env": {"CLASSIFYD_DATA_DIR": "/elsewhere"}}, "Remove it"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"server": {"replica": 2}}, "replica"),
    ],
)
def test_unsafe_or_misspelt_values_are_refused(values, cause):
    assert cause in helm("template", CHART, values=values).stderr


def test_the_chart_has_the_products_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("classifyd")
