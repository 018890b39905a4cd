title: Nebius
source: nebius/nebius-solutions-library, modules/nccl-test/
recognise:
  - {nebius.com/gpu-name: ".+"}
cell: [topology.nebius.com/tier-2]
leaf: [topology.nebius.com/tier-1]
separateBy: [topology.nebius.com/gpu-cluster-id]
image: cr.eu-north1.nebius.cloud/nebius-benchmarks/nccl-tests:2.26.5-ubu22.04-cu12.8
pool:
  binary: /opt/nccl_tests/build/all_reduce_perf
machines:
  - {when: {nebius.com/gpu-name: H100}, pool: {sku: h100-sxm}}
  - {when: {nebius.com/gpu-name: H200}, pool: {sku: h200}}
  - {when: {nebius.com/gpu-name: B200}, pool: {sku: b200}}
  - {when: {topology.nebius.com/gpu-cluster-id: ".+"}, hasNetwork: true}
  - when: {topology.nebius.com/gpu-cluster-id: ".+", nebius.com/gpu-name: H100|H200|B200}
    pool: {fabric: ib400}
withoutNics: >-
  Install the RDMA shared device plugin and run `canary init` again, or grant the pool privilege
  in `exceptions`.
exceptions: {privileged: true}
