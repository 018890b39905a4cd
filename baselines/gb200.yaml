# Figures for several racks are left out: their source names no fabric for them.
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
  - topology: 1x4-nvlink
    busbw: {4G: 657.31, 8G: 663.34}
    source: oracle-quickstart/oci-gpu-quickstarts, GB200
  - topology: 1x4-nvlink
    algorithm: ring
    busbw: {1G: 646.87, 2G: 666.63, 4G: 673.06, 8G: 679.61}
    source: Azure/AI-benchmarking-guide, in place
  - topology: 2x4-nvlink
    busbw: {16G: 842}
    source: yangwhale/gpu-tpu-pedia, gpu/a4x
  - topology: 8x4-nvlink
    busbw: {16G: 909}
    source: yangwhale/gpu-tpu-pedia, gpu/a4x
  - topology: 16x4-nvlink
    busbw: {16G: 910}
    source: yangwhale/gpu-tpu-pedia, gpu/a4x
  - topology: 18x4-nvlink
    busbw: {8G: 834.6}
    source: coreweave/nccl-tests, README.md
