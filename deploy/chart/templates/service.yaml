apiVersion: v1
kind: Service
metadata:
  name: {{ include "classifyd.name" . }}
  labels: {{- include "classifyd.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "classifyd.serverSelector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ int .Values.service.port }}, targetPort: http }
