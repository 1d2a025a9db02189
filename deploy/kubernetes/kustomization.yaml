# The secrets "access", "provider" and "database" are made apart from this. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - orchestrator.yaml
  - compactor.yaml
  - store.yaml
  - network.yaml
  - sandboxd.yaml
  - sandboxes.yaml
  - sandboxes-network.yaml
images:
  - name: longhaul
    newTag: local
patches:
  - path: service.patch.yaml
    target:
      kind: Deployment
