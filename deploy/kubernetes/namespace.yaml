apiVersion: v1
kind: Namespace
metadata:
  name: longhaul
  labels:
    # sandboxd's engine is privileged. Every other pod meets the restricted standard.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: restricted
