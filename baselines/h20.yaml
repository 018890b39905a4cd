devices: [H20, H20-3e]
gpus: 8
linkRate: 450
linkSource: NVIDIA/nccl-tests#312
peakTflops: 148
hbmRate: 4000
peakSource: not confirmed; the 3e's memory is said to reach 4800
switchReduces: true
figures:
  # No size is given with these, so they stand at a large one, which is the more lenient reading.
  - topology: 1x8-nvlink
    busbw: {16G: 480}
    source: NVIDIA/nccl-tests#312; said of H20, H100 and H200 together
  - topology: 1x8-nvlink
    algorithm: ring
    busbw: {16G: 360}
    source: NVIDIA/nccl-tests#312, without NVLS; said of H20, H100 and H200 together
