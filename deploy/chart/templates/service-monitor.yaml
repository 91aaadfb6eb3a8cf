{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "classifyd.name" . }}
  labels:
    {{- include "classifyd.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "classifyd.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.secretKey }}
      authorization:
        credentials:
          name: {{ required "serviceMonitor.secretKey needs secretName." $.Values.secretName | quote }}
          key: {{ quote . }}
      {{- end }}
{{- end }}
