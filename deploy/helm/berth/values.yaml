image:
  # Built from the Dockerfile at the top of the repository.
  repository: berth
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # postgresql://USER:PASSWORD@HOST/NAME. Workers never get it.
  url: ""

objectStore:
  # s3://BUCKET/PREFIX?endpoint=URL&region=NAME
  url: ""
  accessKey: ""
  secretKey: ""

# A Secret of your own, in place of the one that the chart makes and keeps. docs/cluster.md lists its keys.
existingSecret: ""

# How long workers run their VMs without word from a replica.
lease: 30s

# VMs of the template base to keep ready, in the whole cluster.
warmPool: 0

api:
  replicas: 2
  # More settings, by the names in `berth serve --help`.
  settings: {}
  # Builds that start from an image need this, which gives the replicas CAP_SYS_ADMIN to confine the download.
  imageBuilds: false
  service:
    type: ClusterIP
    port: 8080
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

worker:
  settings:
    # Emulation is not a security boundary.
    accelerator: kvm
  # Downloads the pinned release before the worker starts. Without it, guests run on QEMU.
  installFirecracker: true
  # On each node.
  dataDir: /var/lib/berth
  cacheDir: /var/cache/berth
  # Replacing a pod kills its VMs, so it first waits up to this long for them to be moved.
  drainSeconds: 1800
  # The VMs count towards the pod's limits.
  resources: {}
  nodeSelector: {}
  tolerations: []

networkPolicy:
  enabled: true
  # Who may reach the API, as the `from` of a NetworkPolicy. Empty: anybody.
  apiFrom: []
