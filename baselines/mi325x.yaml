# No figure is published, so one node needs a baseline. The device name is not confirmed.
devices: [Instinct MI325X]
gpus: 8
linkRate: 448
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 1300
hbmRate: 6000
peakSource: stas00/ml-engineering, compute/accelerator/README.md
