apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sandboxd
spec:
  # Each replica is named in orchestrator.yaml.
  replicas: 2
  serviceName: sandboxd
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: sandboxd}
  template:
    metadata:
      labels: {app: sandboxd}
    spec:
      initContainers:
        # A sidecar: it starts before sandboxd, and stops after it.
        - name: engine
          image: docker:28-dind
          restartPolicy: Always
          # Network policies do not apply within a pod, so the rule keeps sandboxes from sandboxd's ports.
          command:
            - sh
            - -ec
            - |
              iptables -I INPUT -i docker0 -j DROP
              exec dockerd-entrypoint.sh dockerd --host=unix:///run/engine/docker.sock --group=65532 --icc=false
          env: &engine
            - {name: DOCKER_HOST, value: "unix:///run/engine/docker.sock"}
          securityContext:
            privileged: true
          startupProbe:
            exec: {command: [docker, version]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: {command: [docker, version]}
            timeoutSeconds: 10
            failureThreshold: 6
          # The sandboxes count against these.
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {cpu: "8", memory: 16Gi}
          volumeMounts:
            - {name: socket, mountPath: /run/engine}
            - {name: data, mountPath: /data}
            - {name: engine, mountPath: /var/lib/docker}
      containers:
        - name: service
          command:
            - sandboxd
            - --listen=:7402
            - --data-dir=/data/sandboxd
            - --network=bridge
            - --max-sandboxes=16
            - --memory=4g
            - --metrics-listen=:9090
          env: *engine
          ports:
            - {name: grpc, containerPort: 7402}
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
          volumeMounts:
            - {name: socket, mountPath: /run/engine}
            - {name: data, mountPath: /data}
      volumes:
        - name: socket
          emptyDir: {}
        # Images and HOME caches, which can be fetched again. On a claim, fsGroup would rewrite their owners.
        - name: engine
          emptyDir: {sizeLimit: 50Gi}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: sandboxd
spec:
  clusterIP: None
  selector: {app: sandboxd}
  ports:
    - {name: grpc, port: 7402}
