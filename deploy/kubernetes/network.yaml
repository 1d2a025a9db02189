# Nothing passes unless a policy below allows it. Sandboxes share sandboxd's address, and so its rules.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: orchestrator
spec:
  podSelector:
    matchLabels: {app: orchestrator}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {longhaul/client: "true"}
      ports: [{port: 7401}]
  egress:
    - to:
        - podSelector:
            matchExpressions: [{key: app, operator: In, values: [sandboxd, compactor, store]}]
      ports: [{port: 7402, endPort: 7404}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: behind-the-orchestrator
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [sandboxd, compactor, store]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: orchestrator}
      ports: [{port: 7402, endPort: 7404}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: metrics
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {longhaul/monitoring: "true"}
      ports: [{port: 9090}]
---
# For the model's provider, for image registries, and for the packages that sandboxes install.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: internet
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [orchestrator, compactor, sandboxd]}]
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{port: 80}, {port: 443}]
