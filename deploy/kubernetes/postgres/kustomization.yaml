# One PostgreSQL pod, for trials: it has no standby and no backups. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: longhaul
resources:
  - postgres.yaml
