# Every sandboxd mounts all of this, and each sandbox its own part.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: workspaces
  namespace: longhaul-sandboxes
spec:
  # Add a storageClassName if the default class cannot be mounted on several nodes.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
# sandboxd's own pods count too.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxes
  namespace: longhaul-sandboxes
spec:
  hard: {pods: "100"}
