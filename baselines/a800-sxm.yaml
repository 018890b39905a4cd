devices: [A800-SXM4-80GB]
gpus: 8
linkRate: 200
linkSource: public logs; not confirmed
peakTflops: 312
hbmRate: 2000
peakSource: public logs; not confirmed
figures:
  - topology: 1x8-nvlink
    busbw: {8G: 160}
    source: NVIDIA/nccl#412, a maintainer's estimate
