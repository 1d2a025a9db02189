apiVersion: v1
kind: Namespace
metadata:
  name: longhaul
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Whoever may create pods in a namespace can read its secrets, so sandboxd has one apart.
apiVersion: v1
kind: Namespace
metadata:
  name: longhaul-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
