{{- if not (or .Values.storageUrl .Values.volume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "classifyd.name" . }}
  labels: {{- include "classifyd.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # It holds every model, so it outlives the release.
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.volume.size }}
{{- end }}
