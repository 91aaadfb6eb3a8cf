{{- define "classifyd.name" -}}
{{- $name := contains "classifyd" .Release.Name | ternary .Release.Name (printf "%s-classifyd" .Release.Name) -}}
{{- $name | trunc 56 | trimSuffix "-" -}}
{{- end -}}

{{- define "classifyd.selector" -}}
app.kubernetes.io/name: classifyd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "classifyd.serverSelector" -}}
{{ include "classifyd.selector" . }}
app.kubernetes.io/component: server
{{- end -}}

{{- define "classifyd.labels" -}}
{{ include "classifyd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Refuse values that would lose data, leak a secret, or contradict the chart's own variables. */}}
{{- define "classifyd.check" -}}
{{- if .Values.storageUrl -}}
  {{- if not (hasPrefix "s3://" .Values.storageUrl) -}}
    {{- fail "storageUrl must be s3://BUCKET/PREFIX. A pod's own folders do not outlive it." -}}
  {{- end -}}
  {{- if not .Values.secretName -}}
    {{- fail "storageUrl needs secretName, for CLASSIFYD_DATABASE_URL." -}}
  {{- end -}}
{{- else if or (gt (int .Values.server.replicas) 1) (gt (int .Values.worker.replicas) 0) -}}
  {{- fail "Several pods need PostgreSQL and S3. Set storageUrl, and put CLASSIFYD_DATABASE_URL in the Secret." -}}
{{- end -}}
{{- range list "CLASSIFYD_API_KEYS" "CLASSIFYD_DATABASE_URL" "CLASSIFYD_CONNECTIONS" "AWS_SECRET_ACCESS_KEY" -}}
  {{- if hasKey $.Values.env . -}}
    {{- fail (printf "%s is a secret. Put it in the Secret that secretName names, and not in env." .) -}}
  {{- end -}}
{{- end -}}
{{- range list "CLASSIFYD_DATA_DIR" "CLASSIFYD_STORAGE_URL" "CLASSIFYD_DRAIN_SECONDS" "CLASSIFYD_SHUTDOWN_SECONDS" -}}
  {{- if hasKey $.Values.env . -}}
    {{- fail (printf "The chart sets %s from its own values. Remove it from env." .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
