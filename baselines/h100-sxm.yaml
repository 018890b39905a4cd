devices: [H100 80GB HBM3, H100 SXM5 80GB]
gpus: 8
linkRate: 450
linkSource: stas00/ml-engineering, network/README.md
peakTflops: 989
hbmRate: 3350
peakSource: stas00/ml-engineering, compute/accelerator/README.md
switchReduces: true
nics: {efa100: 32, roce200: 16}
figures:
  - topology: 1x8-nvlink
    busbw: {512M: 444.16, 1G: 469.67, 2G: 476.25, 4G: 479.71, 8G: 481.39, 16G: 482.27}
    source: xxrjun/nccl-tests-cluster, example-cluster01
  - topology: 1x4-nvlink
    busbw: {512M: 348.82, 1G: 357.25, 2G: 359.26, 4G: 364.53, 8G: 366.55, 16G: 367.46}
    source: xxrjun/nccl-tests-cluster, example-cluster01
  - topology: 2x8-ib400
    busbw: {512M: 423.06, 1G: 446.21, 2G: 458.80, 4G: 462.61, 8G: 467.54}
    source: dstackai/dstack, the Nebius cluster example
  - topology: 2x8-roce200
    busbw: {1G: 449.51, 2G: 461.62, 4G: 467.43, 8G: 469.84, 16G: 471.22}
    source: oracle-quickstart/oci-hpc, documentation/Troubleshooting.md; 16 ports per node
  - topology: 2x8-efa100
    busbw: {512M: 393.34, 1G: 436.95, 2G: 443.72, 4G: 465.87, 8G: 479.28, 16G: 487.09}
    source: aws-samples/awsome-distributed-training, micro-benchmarks/nccl-tests
  # No size is given with the next two, so they stand at a large one, which is the more lenient.
  - topology: 4x8-ib400
    busbw: {16G: 365.84}
    source: NVIDIA/nccl-tests#309, at the peak
  - topology: 1x8-nvlink
    algorithm: ring
    busbw: {16G: 360}
    source: NVIDIA/nccl-tests#312, without NVLS; said of H20, H100 and H200 together
