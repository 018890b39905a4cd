devices: [B200]
gpus: 8
linkRate: 900
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 2250
hbmRate: 8000
peakSource: stas00/ml-engineering, compute/accelerator/README.md
switchReduces: true
figures:
  - topology: 1x8-nvlink
    busbw: {16G: 838.5}
    source: mit-orcd/orcd-benchmarks, the median of nine runs
  - topology: 2x8-ib400
    busbw: {512M: 619.23, 1G: 677.35, 2G: 696.06}
    source: dstackai/dstack, the Lambda cluster example
  - topology: 2x8-roce400
    busbw: {512M: 593.81, 1G: 623.33, 2G: 659.26, 4G: 673.79, 8G: 683.52}
    source: dstackai/dstack, the GCP cluster example
