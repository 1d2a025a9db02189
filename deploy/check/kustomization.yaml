# The deployment as scripts/check-kubernetes runs it: with local images, on a small node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubernetes
  - ../kubernetes/postgres
images:
  - {name: longhaul, newName: localhost/longhaul, newTag: check}
  - {name: postgres, newName: localhost/longhaul-postgres, newTag: check}
patches:
  - target: {kind: Deployment|StatefulSet}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 10m}
  - target: {kind: Deployment, name: sandboxd}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/command/-, value: "--default-image=localhost/longhaul-test:debian"}
