devices: [B300 SXM6 AC, B300]
gpus: 8
linkRate: 900
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 2250
hbmRate: 8000
peakSource: stas00/ml-engineering, compute/accelerator/README.md
switchReduces: true
nics: {efa400: 16, roce400: 16}
figures:
  - topology: 1x8-nvlink
    busbw: {8G: 834.84}
    source: oracle-quickstart/oci-gpu-quickstarts, B300
  - topology: 2x8-roce400
    busbw: {8G: 766.54, 16G: 766.84}
    source: oracle-quickstart/oci-gpu-quickstarts, B300; 16 ports per node
