# One pool of H100 nodes on InfiniBand. `canary init` drafts this from your own cluster.
namespace: gpu-observability
# Replace both with your images' digests, which `canary init --pin` looks up.
image: registry.example.com/nccl-tests@sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
schedulerImage: registry.example.com/nccl-canary@sha256:bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb

labels:
  cell: example.com/cell
  leaf: example.com/leaf

pools:
  - name: h100
    nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
    sku: h100-sxm
    gpus: 8
    fabric: ib400
    resources: {rdma/ib: 1}
    rails: auto
