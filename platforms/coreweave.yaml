title: CoreWeave
source: coreweave/nccl-tests, mpi-operator/
recognise:
  - {node.coreweave.cloud/type: ".+"}
  - {ib.coreweave.cloud/fabric: ".+"}
cell: [backend.coreweave.cloud/superpod, ib.coreweave.cloud/superpod]
leaf: [backend.coreweave.cloud/leafgroup, ib.coreweave.cloud/leafgroup]
separateBy: [backend.coreweave.cloud/fabric]
image: ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.29.2-1-2276a5e
pool:
  binary: /opt/nccl_tests/build/all_reduce_perf
  env: {NCCL_NET_PLUGIN: none}
machines:
  - {when: {node.kubernetes.io/instance-type: gd-8xh100ib-.*}, pool: {sku: h100-sxm}}
  - {when: {node.kubernetes.io/instance-type: gd-8xh200ib-.*}, pool: {sku: h200}}
  - {when: {node.kubernetes.io/instance-type: b200-8x}, pool: {sku: b200}}
  - {when: {node.kubernetes.io/instance-type: gb200-4x}, pool: {sku: gb200}}
  - {when: {backend.coreweave.cloud/flavor: infiniband|roce}, hasNetwork: true}
  - {when: {ib.coreweave.cloud/speed.expected: "[1-9].*"}, hasNetwork: true}
  - when: {backend.coreweave.cloud/flavor: infiniband, backend.coreweave.cloud/speed.expected: 3200G, nvidia.com/gpu: "8"}
    pool: {fabric: ib400}
  - {when: {backend.coreweave.cloud/flavor: roce}, pool: {fabric: roce400}}
withoutNics: These nodes should offer rdma/ib; check the RDMA device plugin, and run `canary init` again.
