{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "berth.name" . }}-api
spec:
  podSelector:
    matchLabels: {{- include "berth.labels" (list . "api") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.apiFrom }}
      ports: [{port: 8080}]
    - from:
        - podSelector:
            matchLabels: {{- include "berth.labels" (list . "worker") | nindent 14 }}
      ports: [{port: 7443}]
---
# Workers only dial. Where their sandboxes may go is for each one's gateway to say.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "berth.name" . }}-worker
spec:
  podSelector:
    matchLabels: {{- include "berth.labels" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
