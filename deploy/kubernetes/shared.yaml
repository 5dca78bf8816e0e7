# One service for many agents, at http://mayday:8787.
apiVersion: v1
kind: Service
metadata:
  name: mayday
spec:
  selector: {app: mayday}
  ports:
    - {name: agents, port: 8787, targetPort: agents}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mayday
spec:
  replicas: 2
  selector:
    matchLabels: {app: mayday}
  template:
    metadata:
      labels: {app: mayday}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add MAYDAY_* variables
      terminationGracePeriodSeconds: 35 # the pause before stopping, and 25 to drain
      containers:
        - name: mayday
          image: mayday:0.1.0
          args: [serve, --only, agents]
          ports:
            - {name: agents, containerPort: 8787}
          startupProbe: # a rollout stops at a pod that can't use the store
            httpGet: {path: /readyz, port: agents}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: agents}
            timeoutSeconds: 5
          # Not /readyz: the store is shared, so its outage would take every pod out of the Service.
          readinessProbe:
            httpGet: {path: /healthz, port: agents}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # until the Service stops sending new connections
              exec:
                command: [sleep, "5"]
          envFrom:
            - secretRef: {name: mayday}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1536Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/mayday, readOnly: true}
            - {name: scratch, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: policy
          configMap: {name: mayday-policy}
        - name: scratch
          emptyDir: {}
