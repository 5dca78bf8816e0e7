# Mayday in an agent's own pod (Kubernetes 1.29 or newer). As a restarting init container it is up
# before the agent starts, and stops after it. Put your agent's image in place of `your-agent`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 1
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      automountServiceAccountToken: false # or the agent might read the Secret
      enableServiceLinks: false # they would add MAYDAY_* variables
      terminationGracePeriodSeconds: 60 # the agent's time to stop, and then 25 to drain
      initContainers:
        - name: mayday
          image: mayday:0.1.0
          restartPolicy: Always
          args: [serve, --only, agents, --listen, "127.0.0.1:8787"]
          # An httpGet probe goes to the pod's address, where nothing listens.
          startupProbe:
            exec:
              command: [python, /opt/mayday/probe.py, /readyz, "8787"]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [python, /opt/mayday/probe.py, /healthz, "8787"]
            timeoutSeconds: 5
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
      containers:
        - name: agent
          image: your-agent
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/openai/v1"}
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: mayday, key: MAYDAY_KEY}
      volumes:
        - name: policy
          configMap: {name: mayday-policy}
        - name: scratch
          emptyDir: {}
