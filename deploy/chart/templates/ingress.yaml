{{- if .Values.ingress.enabled }}
{{- $host := required "An ingress needs ingress.host." .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "classifyd.name" . }}
  labels: {{- include "classifyd.labels" . | nindent 4 }}
  {{- with .Values.ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecretName }}
  tls:
    - { hosts: [{{ quote $host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: {{ .Values.env.CLASSIFYD_ROOT_PATH | default "/" | quote }}
            pathType: Prefix
            backend:
              service:
                name: {{ include "classifyd.name" . }}
                port: { name: http }
{{- end }}
