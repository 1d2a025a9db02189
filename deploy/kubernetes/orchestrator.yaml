apiVersion: apps/v1
kind: Deployment
metadata:
  name: orchestrator
  namespace: longhaul
spec:
  replicas: 2
  selector:
    matchLabels: {app: orchestrator}
  template:
    metadata:
      labels: {app: orchestrator}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: service
          command:
            - orchestrator
            - --listen=:7401
            - --advertise-addr=$(POD_IP):7401
            - --sandbox-addr=sandboxd.longhaul-sandboxes:7402
            - --compactor-addr=compactor:7403
            - --store-addr=store:7404
            - --metrics-listen=:9090
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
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
  namespace: longhaul
spec:
  selector: {app: orchestrator}
  ports:
    - {name: grpc, port: 7401, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orchestrator
  namespace: longhaul
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: orchestrator}
