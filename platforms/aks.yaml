title: Azure Kubernetes Service
source: Azure/aks-rdma-infiniband, tests/scenarios/
recognise:
  - {kubernetes.azure.com/agentpool: ".+"}
  - {node.kubernetes.io/instance-type: Standard_N.*}
cell: [kubernetes.azure.com/agentpool]
image: ghcr.io/azure/aks-rdma-infiniband/nccl-tests:latest
machines:
  # An r among a size's letters means RDMA.
  - {when: {node.kubernetes.io/instance-type: "Standard_ND[0-9]+[a-z]*r[a-z]*_.*"}, hasNetwork: true}
  - {when: {node.kubernetes.io/instance-type: Standard_ND96isr_H100_v5}, pool: {sku: h100-sxm}}
  - {when: {node.kubernetes.io/instance-type: Standard_ND96isr_H200_v5}, pool: {sku: h200}}
  - when: {node.kubernetes.io/instance-type: "Standard_ND96isr_H[12]00_v5"}
    pool:
      fabric: ib400
      env: {NCCL_NET_GDR_LEVEL: SYS, NCCL_TOPO_FILE: /etc/nccl-topology.xml}
      # The virtual machine hides the PCI switch that joins each GPU to its NIC.
      mounts:
        /etc/nccl-topology.xml:
          text: |
            <system version="1">
              <cpu numaid="0" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
                <pci busid="ffff:ff:01.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="0001:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0101:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
                <pci busid="ffff:ff:02.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="0002:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0102:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
                <pci busid="ffff:ff:03.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="0003:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0103:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
                <pci busid="ffff:ff:04.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="0008:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0104:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
              </cpu>
              <cpu numaid="1" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
                <pci busid="ffff:ff:05.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="0009:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0105:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
                <pci busid="ffff:ff:06.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="000a:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0106:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
                <pci busid="ffff:ff:07.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="000b:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0107:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
                <pci busid="ffff:ff:08.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16"
                     vendor="0x0000" device="0x0000" subsystem_vendor="0x0000" subsystem_device="0x0000">
                  <pci busid="000c:00:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16"/>
                  <pci busid="0108:00:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="16"/>
                </pci>
              </cpu>
            </system>
withoutNics: >-
  Install the Network Operator with its SR-IOV or RDMA shared device plugin, and run `canary init` again.
