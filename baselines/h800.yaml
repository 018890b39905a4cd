devices: [H800]
gpus: 8
linkRate: 200
linkSource: NVIDIA/nccl#1411
switchReduces: true
figures:
  # No size is given with it, so it stands at a large one, which is the more lenient reading.
  - topology: 1x8-nvlink
    busbw: {16G: 215}
    source: NVIDIA/nccl#1411 and NVIDIA/nccl#1374
