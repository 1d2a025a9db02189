# The cluster's DNS, with the labels that network policies know it by. It answers for no outside name.
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: coredns}
rules:
  - apiGroups: ["", discovery.k8s.io]
    resources: [namespaces, services, endpoints, endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coredns}
subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  # The time to live is kubeadm's.
  Corefile: |
    cluster.local {
      errors
      kubernetes {
        ttl 30
      }
    }
    . {
      template ANY ANY {
        rcode NXDOMAIN
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: kube-dns}
  template:
    metadata:
      labels: {k8s-app: kube-dns}
    spec:
      serviceAccountName: coredns
      containers:
        - name: coredns
          image: localhost/longhaul-test:debian
          command: [/coredns, -conf, /etc/coredns/Corefile]
          readinessProbe:
            tcpSocket: {port: 53}
            timeoutSeconds: 30
          volumeMounts:
            - {name: program, mountPath: /coredns, readOnly: true}
            - {name: config, mountPath: /etc/coredns}
      volumes:
        - {name: program, hostPath: {path: KUBERNETES_BIN/coredns, type: File}}
        - {name: config, configMap: {name: coredns}}
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: 10.96.0.10
  selector: {k8s-app: kube-dns}
  ports:
    - {name: udp, port: 53, protocol: UDP}
    - {name: tcp, port: 53, protocol: TCP}
