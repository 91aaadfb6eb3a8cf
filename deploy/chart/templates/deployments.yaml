{{- include "classifyd.check" . }}
{{- $values := .Values }}
{{- $name := include "classifyd.name" . }}
{{- $hasWorkers := gt (int $values.worker.replicas) 0 }}
{{- /* A lone pod has no other to hand its traffic to, so draining would only delay its successor. */}}
{{- $drain := empty $values.storageUrl | ternary 0 (int $values.server.drainSeconds) }}
{{- range $component := $hasWorkers | ternary (list "server" "worker") (list "server") }}
{{- $isServer := eq $component "server" }}
{{- $own := get $values $component }}
{{- $env := merge (dict "CLASSIFYD_DATA_DIR" "/data") $values.env (dict "TMPDIR" "/data") }}
{{- with $values.storageUrl }}{{ $_ := set $env "CLASSIFYD_STORAGE_URL" . }}{{ end }}
{{- if $isServer }}
  {{- $_ := set $env "CLASSIFYD_DRAIN_SECONDS" $drain }}
  {{- $_ := set $env "CLASSIFYD_SHUTDOWN_SECONDS" $own.shutdownSeconds }}
  {{- if $hasWorkers }}{{ $_ := set $env "CLASSIFYD_JOB_SLOTS" 0 }}{{ end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $component }}
  labels: {{- include "classifyd.labels" $ | nindent 4 }}
spec:
  replicas: {{ int $own.replicas }}
  strategy:
    {{- if $values.storageUrl }}
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
    {{- else }}
    type: Recreate # Two pods must never open the same SQLite file.
    {{- end }}
  selector:
    matchLabels:
      {{- include "classifyd.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template:
    metadata:
      labels:
        {{- include "classifyd.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $component }}
        {{- with $values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # They would be variables named CLASSIFYD_*, like the settings.
      securityContext: {{- toYaml $values.podSecurityContext | nindent 8 }}
      {{- /* After its last request, a server still writes its counts, its log and its spans. */}}
      terminationGracePeriodSeconds: {{ $isServer | ternary (add $drain $values.server.shutdownSeconds 15) 30 }}
      {{- range $field := list "serviceAccountName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "classifyd.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $component }}
      containers:
        - name: {{ $component }}
          image: {{ printf "%s:%v" $values.image.repository ($values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [classifyd]
          {{- if $isServer }}
          args: [serve, --host=0.0.0.0, --port=8000, --workers={{ int $own.processes }}]
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe: # A migration of a large log takes minutes.
            httpGet: { path: /health/live, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 10
            failureThreshold: 6
          {{- else }}
          args: [worker]
          {{- end }}
          {{- with $values.secretName }}
          envFrom:
            - secretRef: { name: {{ quote . }} }
          {{- end }}
          env:
            {{- range $variable, $value := $env }}
            - name: {{ quote $variable }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
            {{- end }}
            {{- if $values.storageUrl }}
            - name: CLASSIFYD_DATABASE_URL # Named, so that no pod starts without it, on SQLite.
              valueFrom:
                secretKeyRef: { name: {{ quote $values.secretName }}, key: CLASSIFYD_DATABASE_URL }
            {{- end }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: data
          {{- if $values.storageUrl }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: { claimName: {{ $values.volume.existingClaim | default $name | quote }} }
          {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
