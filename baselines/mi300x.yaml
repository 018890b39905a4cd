devices: [Instinct MI300X, Instinct MI300X OAM, Instinct MI300X VF]
gpus: 8
linkRate: 448
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 1300
hbmRate: 5300
peakSource: stas00/ml-engineering, compute/accelerator/README.md
figures:
  - topology: 1x8-nvlink
    busbw: {512M: 309.25, 1G: 312.97, 2G: 314.80, 4G: 315.15, 8G: 316.55}
    source: AMD's MI300X system validation guide
  - topology: 2x8-roce400
    busbw: {16G: 375.21}
    source: oracle-quickstart/oci-gpu-quickstarts, MI300X
