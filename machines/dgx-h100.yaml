# A SuperPOD of four scalable units. The software costs are NCCL's.
# Sources
#  [1] https://docs.nvidia.com/dgx-superpod/reference-architecture-scalable-infrastructure-h100/latest/network-fabrics.html
#  [2] github.com/ai-dynamo/aiconfigurator, aic-core/src/aiconfigurator_core/systems/h100_sxm.yaml
#  [3] github.com/glennklockwood/limelead-quartz-content, processors/H100.md
#  [4] https://github.com/NVIDIA/nccl/issues/1264
description: DGX H100 SuperPOD, 127 nodes with 8 GPUs each in a rail-optimised fat tree
validation: Not validated.
node:
  ranks: 8                    # one for each GPU [2]
  sockets: 2                  # estimate
  flops: 7 Tflop/s            # estimate
  memory: 2 TB                # estimate
  memory_bandwidth: 600 GB/s  # estimate
  socket_link: {bandwidth: 100 GB/s, latency: 200 ns}  # estimate
  gpus:
    count: 8                  # [2]
    flops: 33.5 Tflop/s       # 64-bit vector [3]; 16-bit matrix is 989 Tflop/s [2]
    memory: 80 GiB            # [2]
    memory_bandwidth: 3.35 TB/s                     # [2]
    launch: 4 us                                    # estimate
    host_link: {bandwidth: 64 GB/s, latency: 8 us}    # [2]; the latency is an estimate
    nic_link: {bandwidth: 64 GB/s}                  # [2]
    switch: {bandwidth: 372 GB/s, latency: 300 ns}    # as achieved [4]; the latency is an estimate
network:
  topology: fat-tree
  nodes: 127                  # [1]
  down: [32, 32]              # 32 nodes on each of a unit's 8 leaves [1]
  up: [1, 32]                 # not tapered; each of the 16 spines [1] counts as two here
  rail_optimised: true        # [1]
  routing: adaptive           # estimate
  link:
    bandwidth: 400 Gb/s       # [2]
    latency: 200 ns           # estimate
  packet: {payload: 4 KiB, header: 128 B}  # estimate
  nic:
    count: 8                  # [2]
    message_gap: 10 ns        # estimate
mpi:                          # all estimates
  send_overhead: 150 ns
  receive_overhead: 150 ns
  latency: 2 us
  protocols:
    - {path: node, latency: 0 s}
