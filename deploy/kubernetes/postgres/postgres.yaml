apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  replicas: 1
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The image's user "postgres".
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:15
          # The data is made aside and then moved, so that a start that is cut short leaves none.
          command:
            - bash
            - -ec
            - |
              if [ ! -d /data/postgres ]; then
                rm -rf /data/new
                initdb /data/new --username longhaul --pwfile <(printenv PGPASSWORD) \
                  --auth scram-sha-256 --encoding UTF8 --locale C.UTF-8
                echo 'host all all all scram-sha-256' >>/data/new/pg_hba.conf
                mv /data/new /data/postgres
              fi
              chmod 700 /data/postgres
              exec postgres -D /data/postgres -h '*' -k ''
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: password}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=longhaul, --dbname=postgres]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
# Its address outlasts the pod, so the stores need not wait for DNS after a restart.
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app: postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: store}
      ports: [{port: 5432}]
