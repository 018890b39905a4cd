# Behind PCIe the host decides the speed, so these nodes are judged by their baseline.
devices: [L40S]
link: pcie
linkRate: 32
linkSource: PCIe 4.0 x16
peakTflops: 362
hbmRate: 860
peakSource: stas00/ml-engineering, compute/accelerator/README.md
