apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "classifyd.name" . }}
  labels: {{- include "classifyd.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1 # So a lone pod never blocks the draining of its node.
  selector:
    matchLabels: {{- include "classifyd.serverSelector" . | nindent 6 }}
