apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  # SQLite has one writer. Never raise this.
  replicas: 1
  serviceName: store
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      containers:
        - name: service
          command:
            - store
            - --listen=:7404
            - --data-dir=/data/store
            - --metrics-listen=:9090
          ports:
            - {name: grpc, containerPort: 7404}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {cpu: "2", memory: 1Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  selector: {app: store}
  ports:
    - {name: grpc, port: 7404}
