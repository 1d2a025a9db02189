apiVersion: apps/v1
kind: Deployment
metadata:
  name: store
  namespace: longhaul
spec:
  replicas: 2
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: service
          command:
            - store
            - --listen=:7404
            - --metrics-listen=:9090
          env:
            - name: LONGHAUL_POSTGRES_URL
              valueFrom:
                secretKeyRef: {name: database, key: url}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: password, optional: true}
          ports:
            - {name: grpc, containerPort: 7404}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: store
  namespace: longhaul
spec:
  # The name resolves to every replica, and gRPC spreads the calls.
  clusterIP: None
  selector: {app: store}
  ports:
    - {name: grpc, port: 7404}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: store
  namespace: longhaul
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: store}
