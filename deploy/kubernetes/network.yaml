# Nothing passes unless a policy below allows it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: longhaul
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: orchestrator
  namespace: longhaul
spec:
  podSelector:
    matchLabels: {app: orchestrator}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {longhaul/client: "true"}
        # A call for a turn is passed on to the replica that runs it.
        - podSelector:
            matchLabels: {app: orchestrator}
      ports: [{port: 7401}]
  egress:
    - to:
        - podSelector:
            matchExpressions: [{key: app, operator: In, values: [orchestrator, compactor, store]}]
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: longhaul-sandboxes}
          podSelector:
            matchLabels: {app: sandboxd}
      ports: [{port: 7401, endPort: 7404}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: behind-the-orchestrator
  namespace: longhaul
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [compactor, store]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: orchestrator}
      ports: [{port: 7403}, {port: 7404}]
---
# Narrow this to your database's address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: database
  namespace: longhaul
spec:
  podSelector:
    matchLabels: {app: store}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: metrics
  namespace: longhaul
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {longhaul/monitoring: "true"}
      ports: [{port: 9090}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns
  namespace: longhaul
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
# For the model's provider, and for webhooks.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: internet
  namespace: longhaul
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [orchestrator, compactor]}]
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{port: 80}, {port: 443}]
