# The demo's scripted model. scripts/check-kubernetes fills in the folder that has its program.
apiVersion: v1
kind: Namespace
metadata:
  name: model
  labels: {longhaul/monitoring: "true"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: model, namespace: model}
spec:
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels: {app: model}
    spec:
      containers:
        - name: model
          image: localhost/longhaul-test:debian
          # Slowly, so that the turn outlasts the deletions.
          command: [/volumes/demomodel, --listen=:8080, --word-pause=400ms]
          readinessProbe:
            tcpSocket: {port: 8080}
            periodSeconds: 2
          volumeMounts: [{name: volumes, mountPath: /volumes, readOnly: true}]
      volumes: [{name: volumes, hostPath: {path: VOLUMES}}]
---
apiVersion: v1
kind: Service
metadata: {name: model, namespace: model}
spec:
  selector: {app: model}
  ports: [{port: 8080}]
---
# A model server on a private address needs such a rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: model, namespace: longhaul}
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [orchestrator, compactor]}]
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: model}
      ports: [{port: 8080}]
