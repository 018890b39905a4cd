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
  # The low end of a range given for H100 and H200 together. No size is given with it, so it
  # stands at a large one, which is the more lenient reading.
  - topology: 1x8-nvlink
    busbw: {16G: 473}
    source: stas00/ml-engineering, network/README.md
