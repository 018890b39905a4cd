# No figure for one node is published, so its nvlink probe needs a baseline.
devices: [GB200]
gpus: 4
linkRate: 900
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 2500
hbmRate: 8000
peakSource: stas00/ml-engineering, compute/accelerator/README.md
linkSpansNodes: true
switchReduces: true
figures:
  - topology: 18x4-nvlink
    busbw: {8G: 834.6}
    source: coreweave/nccl-tests, README.md
