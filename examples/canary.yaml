# One pool of H100 nodes on InfiniBand. `canary init` drafts this from your own cluster.
namespace: gpu-observability
# Replace both with the digests of images that you have built from images/.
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
    rails:  # `nvidia-smi topo -m` shows which HCA is beside which GPU
      a: {hca: mlx5_0, gpu: 0}
      b: {hca: mlx5_1, gpu: 1}
      c: {hca: mlx5_2, gpu: 2}
      d: {hca: mlx5_3, gpu: 3}
      e: {hca: mlx5_4, gpu: 4}
      f: {hca: mlx5_5, gpu: 5}
      g: {hca: mlx5_10, gpu: 6}
      h: {hca: mlx5_11, gpu: 7}
