title: GB200 or GB300 NVL72
source: NVIDIA/k8s-dra-driver-gpu; coreweave/nccl-tests, mpi-operator/
rank: 1
recognise:
  - {nvidia.com/gpu.clique: ".+"}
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
