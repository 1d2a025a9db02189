apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandboxd
  namespace: longhaul-sandboxes
spec:
  replicas: 2
  selector:
    matchLabels: {app: sandboxd}
  template:
    metadata:
      labels: {app: sandboxd}
    spec:
      serviceAccountName: sandboxd
      containers:
        - name: service
          command:
            - sandboxd
            - --listen=:7402
            - --kubernetes
            - --volume-claim=workspaces
            # Snapshots are known by the paths of their workspaces, so this never changes.
            - --data-dir=/data/sandboxd
            - --network=bridge
            # For a workspace that chooses no image. It has git, curl and Python.
            - --default-image=buildpack-deps:trixie-scm
            # Each sandbox's limits. The quota in sandboxes.yaml bounds their number.
            - --memory=4g
            - --cpus=2
            - --disk=10g
            - --metrics-listen=:9090
          ports:
            - {name: grpc, containerPort: 7402}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
          volumeMounts:
            - {name: workspaces, mountPath: /data/sandboxd}
      volumes:
        - name: workspaces
          persistentVolumeClaim: {claimName: workspaces}
---
apiVersion: v1
kind: Service
metadata:
  name: sandboxd
  namespace: longhaul-sandboxes
spec:
  # The name resolves to every replica, and gRPC spreads the calls.
  clusterIP: None
  selector: {app: sandboxd}
  ports:
    - {name: grpc, port: 7402}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandboxd
  namespace: longhaul-sandboxes
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: sandboxd}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandboxd
  namespace: longhaul-sandboxes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxd
  namespace: longhaul-sandboxes
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete, patch]}
  - {apiGroups: [""], resources: [pods/exec, pods/attach], verbs: [create]}
  # These two say why a pod does not start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandboxd
  namespace: longhaul-sandboxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxd}
subjects:
  - {kind: ServiceAccount, name: sandboxd, namespace: longhaul-sandboxes}
