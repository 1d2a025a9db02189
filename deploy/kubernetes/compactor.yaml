apiVersion: apps/v1
kind: Deployment
metadata:
  name: compactor
  namespace: longhaul
spec:
  replicas: 2
  selector:
    matchLabels: {app: compactor}
  template:
    metadata:
      labels: {app: compactor}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: service
          command:
            - compactor
            - --listen=:7403
            - --metrics-listen=:9090
          envFrom:
            - secretRef: {name: provider}
          ports:
            - {name: grpc, containerPort: 7403}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: compactor
  namespace: longhaul
spec:
  # The name resolves to every replica, and gRPC spreads the calls.
  clusterIP: None
  selector: {app: compactor}
  ports:
    - {name: grpc, port: 7403}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: compactor
  namespace: longhaul
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: compactor}
