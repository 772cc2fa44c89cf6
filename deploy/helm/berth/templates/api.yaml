{{- $labels := include "berth.labels" (list . "api") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "berth.name" . }}-api
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.api.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/credentials: {{ list .Values.database .Values.objectStore | toJson | sha256sum }}
    spec:
      {{- include "berth.pod" (list . .Values.api) | nindent 6 }}
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: berth
          args: [serve, --role=api]
          ports:
            - {name: http, containerPort: 8080}
            - {name: workers, containerPort: 7443}
          lifecycle:
            # Until the Service has stopped sending requests.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            runAsUser: 0
            {{- if .Values.api.imageBuilds }}
            capabilities: {add: [SYS_ADMIN]}
            {{- else }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: secrets, mountPath: /etc/berth/secrets, readOnly: true}
            - {name: scratch, mountPath: /var/lib/berth}
          {{- include "berth.container" (list . .Values.api) | nindent 10 }}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- if and (eq .Values.api.service.type "ClusterIP") (not (hasKey .Values.api.settings "allow-plain-http")) }}
            # Any other service leaves the cluster's network, and needs TLS or this setting from the operator.
            - {name: BERTH_ALLOW_PLAIN_HTTP, value: "true"}
            {{- end }}
            - {name: BERTH_CLUSTER_LISTEN, value: "$(POD_IP):7443"}
            - {name: BERTH_KEY_FILE, value: /etc/berth/secrets/master.key}
            - {name: BERTH_ADMIN_TOKEN_FILE, value: /etc/berth/secrets/admin.token}
            - {name: BERTH_LEASE, value: {{ .Values.lease | quote }}}
            - {name: BERTH_WARM_POOL, value: {{ .Values.warmPool | quote }}}
            - name: BERTH_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ include "berth.secret" . }}, key: BERTH_DATABASE}
      volumes:
        - name: secrets
          secret:
            secretName: {{ include "berth.secret" . }}
            defaultMode: 0400
            items:
              - {key: master.key, path: master.key}
              - {key: admin.token, path: admin.token}
              - {key: join.token, path: join.token}
        - {name: scratch, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "berth.name" . }}-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
