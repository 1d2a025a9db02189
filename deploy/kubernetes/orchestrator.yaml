apiVersion: apps/v1
kind: Deployment
metadata:
  name: orchestrator
spec:
  replicas: 2
  selector:
    matchLabels: {app: orchestrator}
  template:
    metadata:
      labels: {app: orchestrator}
    spec:
      containers:
        - name: service
          command:
            - orchestrator
            - --listen=:7401
            # One address for each replica of sandboxd, because a session stays on one.
            - --sandbox-addr=sandboxd-0.sandboxd:7402,sandboxd-1.sandboxd:7402
            - --compactor-addr=dns:///compactor:7403
            - --store-addr=store:7404
            - --metrics-listen=:9090
          envFrom:
            - secretRef: {name: provider}
            # It may hold LONGHAUL_ALLOW_NOTIFY.
            - secretRef: {name: webhooks, optional: true}
          ports:
            - {name: grpc, containerPort: 7401}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: "2", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: orchestrator
spec:
  selector: {app: orchestrator}
  # A client that attaches again should reach the replica that runs its turn.
  sessionAffinity: ClientIP
  ports:
    - {name: grpc, port: 7401, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orchestrator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: orchestrator}
