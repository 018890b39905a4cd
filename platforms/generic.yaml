# A platform tells `canary init` what a vendor's own nccl-tests recipe would. Copy any of these
# files, edit it, and give it to `canary init --platform FILE`.
title: a cluster of no known platform
source: coreweave/nccl-tests, whose image suits any InfiniBand or RoCE cluster
# Of the platforms that recognise a node, the lowest rank is taken.
rank: 9
# Any one of these will do. Each maps names to regular expressions, which must all match. A name is
# a node's label, a resource that it offers, one of its DRA drivers, or providerID.
recognise: [{}]
# `cell` and `leaf` name topology labels. `separateBy` names labels across which no pair may form.
image: ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.29.2-1-2276a5e
# Any settings of a pool. They go over what `init` finds in the cluster.
pool:
  binary: /opt/nccl_tests/build/all_reduce_perf
# Each entry that matches applies, in order. It may give `pool`, `image` and `unreachable`.
machines:
  - when: {feature.node.kubernetes.io/pci-15b3.present: "true"}
    hasNetwork: true
# The remedy where nodes have a network and nothing gives a pod its NICs. `exceptions` would offer
# a way outside Pod Security `restricted`.
withoutNics: Install an RDMA device plugin, such as the Network Operator's, and run `canary init` again.
