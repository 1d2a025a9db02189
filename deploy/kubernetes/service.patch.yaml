# What the four services have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: all
spec:
  # DNS may cache a name's addresses for 30 seconds. In an update,
  # they must have found a new replica before the last old one goes.
  minReadySeconds: 60
  template:
    spec:
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchExpressions: [{key: app, operator: Exists}]
          # Only the replicas of one Deployment share this label.
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: service
          image: longhaul
          env:
            - name: LONGHAUL_TOKEN
              valueFrom:
                secretKeyRef: {name: access, key: token}
            - {name: LONGHAUL_PRIVATE_NETWORK, value: "1"}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 2Gi}
