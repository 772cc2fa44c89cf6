apiVersion: v1
kind: Service
metadata:
  name: {{ include "berth.name" . }}
spec:
  type: {{ .Values.api.service.type }}
  selector: {{- include "berth.labels" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.api.service.port }}, targetPort: http}
---
# A worker finds its first replica here, and learns of the others from that.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "berth.name" . }}-join
spec:
  clusterIP: None
  selector: {{- include "berth.labels" (list . "api") | nindent 4 }}
  ports:
    - {name: workers, port: 7443}
