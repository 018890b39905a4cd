title: NVIDIA Network Operator
source: Mellanox/network-operator-docs. It publishes no nccl-tests image, so this is CoreWeave's
rank: 2
recognise:
  - {network.nvidia.com/operator.mofed.wait: ".*"}
image: ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.29.2-1-2276a5e
pool:
  binary: /opt/nccl_tests/build/all_reduce_perf
# A DPU's functions carry the pod's own network.
notNics: nvidia\.com/asap2_vf
machines:
  - when: {feature.node.kubernetes.io/pci-15b3.present: "true"}
    hasNetwork: true
withoutNics: >-
  Enable the RDMA shared device plugin or SR-IOV in the NicClusterPolicy, and run `canary init` again.
