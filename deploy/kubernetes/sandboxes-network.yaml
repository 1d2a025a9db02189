# Nothing passes unless a policy below allows it, so a sandbox labelled longhaul/network=none has no network.
# Commands reach a sandbox through the API server, and need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: longhaul-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandboxd
  namespace: longhaul-sandboxes
spec:
  podSelector:
    matchLabels: {app: sandboxd}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: longhaul}
          podSelector:
            matchLabels: {app: orchestrator}
      ports: [{port: 7402}]
    - from:
        - namespaceSelector:
            matchLabels: {longhaul/monitoring: "true"}
      ports: [{port: 9090}]
  egress:
    # The API server, which no selector can name. Narrow this to its addresses.
    - ports: [{port: 443}, {port: 6443}]
---
# For the packages that sandboxes install.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bridge
  namespace: longhaul-sandboxes
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: longhaul-sandbox, longhaul/network: bridge}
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
