apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/node/containerd.sock
tlsCertFile: cert.pem
tlsPrivateKeyFile: key.pem
authentication:
  x509: {clientCAFile: cert.pem}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /run/volume-plugins

# The machine is not the kubelet's to manage.
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
# Naming one threshold turns off the others, which a well-filled disk would cross.
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
