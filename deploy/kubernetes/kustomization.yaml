# The secrets "access" and "provider" are made apart from this. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: longhaul
resources:
  - namespace.yaml
  - orchestrator.yaml
  - sandboxd.yaml
  - compactor.yaml
  - store.yaml
  - network.yaml
images:
  - name: longhaul
    newTag: local
patches:
  - path: service.patch.yaml
    target:
      kind: Deployment|StatefulSet
