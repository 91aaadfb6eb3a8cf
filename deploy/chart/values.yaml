# docs/guides/kubernetes.md explains how these fit together.

image:
  # No image is published. Build the Dockerfile, and push it to your registry.
  repository: classifyd
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret of yours. Each of its keys, such as CLASSIFYD_API_KEYS, becomes an environment variable.
secretName: classifyd

# Variables that are not secret, by name. A value that is not text is passed as JSON.
env: {}

# Empty: one pod keeps everything on the volume below.
# s3://BUCKET/PREFIX: the pods share that bucket, and the database that the Secret's
# CLASSIFYD_DATABASE_URL names.
storageUrl: ""

volume:
  size: 20Gi
  storageClass: ""
  existingClaim: ""

server:
  # More than one needs storageUrl.
  replicas: 1
  # Server processes in each pod. Give each a core.
  processes: 1
  # With storageUrl, how long a stopping pod goes on answering. It must be longer than your load
  # balancer takes to drop the pod.
  drainSeconds: 10
  # How long the last requests then get to finish.
  shutdownSeconds: 25
  # The service fits its threads to the CPU limit, and its jobs and caches to the memory limit.
  resources:
    requests: { cpu: 500m, memory: 2Gi }
    limits: { cpu: "2", memory: 2Gi }

worker:
  # Pods that run the jobs, so that the servers run none. They need storageUrl.
  replicas: 0
  resources:
    requests: { cpu: "1", memory: 4Gi }
    limits: { cpu: "2", memory: 4Gi }

service:
  type: ClusterIP
  port: 8000

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecretName: ""
  # Let large uploads and waits of 300 s through. docs/guides/kubernetes.md has an example.
  annotations: {}

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # The key of the Secret that holds an API key for /metrics. Empty sends none.
  secretKey: METRICS_KEY

# These apply to every pod.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
