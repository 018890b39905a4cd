devices: [Instinct MI355X, Instinct MI355 OAM]
gpus: 8
linkRate: 535.5
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 2500
hbmRate: 8000
peakSource: stas00/ml-engineering, compute/accelerator/README.md
figures:
  - topology: 1x8-nvlink
    busbw: {8G: 406.76, 16G: 406.76}
    source: oracle-quickstart/oci-gpu-quickstarts, MI355X
  - topology: 2x8-roce400
    busbw: {8G: 368.78}
    source: oracle-quickstart/oci-gpu-quickstarts, MI355X; Pollara NICs
  - topology: 4x8-roce400
    busbw: {8G: 370.24}
    source: oracle-quickstart/oci-gpu-quickstarts, MI355X; Pollara NICs
