# The figure for two racks is left out: it holds only if NVLink joins each rack's nodes.
devices: [GB300]
gpus: 4
linkRate: 900
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 2500
hbmRate: 8000
peakSource: stas00/ml-engineering, compute/accelerator/README.md; the memory's rate is not confirmed
linkSpansNodes: true
switchReduces: true
nics: {roce400: 8}
figures:
  - topology: 1x4-nvlink
    busbw: {512M: 634.56, 1G: 646.91, 8G: 681.03, 16G: 685.19}
    source: oracle-quickstart/oci-gpu-quickstarts, GB300; up to 1G, yangwhale/gpu-tpu-pedia, gpu/a4x-max/04-nccl-test
  - topology: 2x4-nvlink
    busbw: {8G: 838.38, 16G: 841.63}
    source: oracle-quickstart/oci-gpu-quickstarts, GB300
  - topology: 16x4-nvlink
    busbw: {8G: 897.52, 16G: 930.48}
    source: oracle-quickstart/oci-gpu-quickstarts, GB300
