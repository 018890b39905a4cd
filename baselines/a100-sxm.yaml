devices: [A100-SXM4-40GB, A100-SXM4-80GB]
gpus: 8
linkRate: 300
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 312
hbmRate: 2000
peakSource: stas00/ml-engineering, compute/accelerator/README.md; the 80 GB card
nics: {efa100: 4, roce100: 16}
figures:
  - topology: 1x8-nvlink
    busbw: {512M: 223.68, 1G: 230.29, 2G: 231.76, 4G: 234.37, 8G: 235.26}
    source: microsoft/superbenchmark, tests/data/nccl_allreduce.log
  - topology: 2x8-ib200
    busbw: {512M: 179.71, 1G: 181.62, 2G: 186.83, 4G: 188.53}
    source: NVIDIA/deepops, docs/k8s-cluster/nvidia-network-operator.md
  - topology: 4x8-ib200
    busbw: {1G: 178.69, 2G: 190.22, 4G: 191.05}
    source: NVIDIA/deepops, docs/slurm-cluster/slurm-perf-cluster.md
  # The slower of two healthy logs; a p4de with newer software reaches 78.
  - topology: 2x8-efa100
    busbw: {512M: 41.10, 1G: 42.48, 2G: 43.36, 4G: 43.81}
    source: aws-samples/aws-efa-eks, README.md
