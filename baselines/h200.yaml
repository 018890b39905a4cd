devices: [H200]
gpus: 8
linkRate: 450
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 989
hbmRate: 4800
peakSource: stas00/ml-engineering, compute/accelerator/README.md
switchReduces: true
nics: {efa100: 32, efa200: 16}
figures:
  - topology: 1x8-nvlink
    busbw: {1G: 467.58, 2G: 472.57, 4G: 477.41, 8G: 479.98}
    source: Azure/AI-benchmarking-guide, in place
  # No size is given with it, so it stands at a large one, which is the more lenient reading.
  - topology: 1x8-nvlink
    algorithm: ring
    busbw: {16G: 360}
    source: NVIDIA/nccl-tests#312, without NVLS; said of H20, H100 and H200 together
