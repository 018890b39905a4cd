title: Dynamic Resource Allocation
source: kubernetes-sigs/dranet, examples/. The image is CoreWeave's
rank: 3
recognise:
  - {gpu.nvidia.com: ".+"}
image: ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.29.2-1-2276a5e
pool:
  binary: /opt/nccl_tests/build/all_reduce_perf
machines:
  - when: {feature.node.kubernetes.io/pci-15b3.present: "true"}
    hasNetwork: true
withoutNics: Install DRANET with a DeviceClass for the RDMA NICs, and run `canary init` again.
