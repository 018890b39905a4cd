# No figure for one node is published, so its nvlink probe needs a baseline.
devices: [GB300]
gpus: 4
linkSpansNodes: true
switchReduces: true
figures:
  - topology: 2x4-nvlink
    busbw: {16G: 842}
    source: yangwhale/gpu-tpu-pedia, gpu/a4x-max/04-nccl-test
  - topology: 16x4-nvlink
    busbw: {16G: 910}
    source: yangwhale/gpu-tpu-pedia, gpu/a4x-max/04-nccl-test
