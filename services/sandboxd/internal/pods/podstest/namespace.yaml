apiVersion: v1
kind: Namespace
metadata:
  name: NAME
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAME}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi}
  hostPath: {path: FOLDER}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: workspaces
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
  storageClassName: ""
  volumeName: NAME
---
# No pod is admitted before the namespace has this account.
apiVersion: v1
kind: ServiceAccount
metadata: {name: default}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandboxd}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandboxd}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete, patch]}
  - {apiGroups: [""], resources: [pods/exec, pods/attach], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandboxd}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxd}
subjects: [{kind: ServiceAccount, name: sandboxd, namespace: NAME}]
