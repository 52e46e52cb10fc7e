# Sources
#  [1] github.com/olcf/olcf-user-docs, systems/summit_user_guide.rst
#  [2] the same repository, images/summit_node_architecture.png
#  [3] timings in github.com/bienz2/BenchPress, benchmarks/summit (Bienz et al., arXiv 2010.10378)
description: Summit, 4,608 nodes with 6 V100 each in a two-rail fat tree
validation: Not validated.
node:
  ranks: 6                    # one for each GPU [1]
  sockets: 2                  # [1]
  flops: 1.08 Tflop/s         # estimate: 44 cores [1]
  memory: 512 GB              # [1]
  memory_bandwidth: 340 GB/s  # [2]
  socket_link: {bandwidth: 64 GB/s, latency: 470 ns}  # [2]; latency from [3]
  gpus:
    count: 6                  # [1]
    flops: 7.8 Tflop/s        # [1]
    memory: 16 GB             # [1]
    memory_bandwidth: 900 GB/s                      # [1]
    launch: 5 us                                    # estimate
    host_link: {bandwidth: 48 GB/s, latency: 11.1 us}  # from [3]
    nic_link: {bandwidth: 16 GB/s}                  # [2]
    links:                    # [1]
      - {between: [0, 1, 2], bandwidth: 50 GB/s}
      - {between: [3, 4, 5], bandwidth: 50 GB/s}
network:
  topology: fat-tree          # three levels, not tapered [1]
  down: [18, 16, 16]          # estimate: 256 racks of 18 nodes
  up: [2, 18, 16]             # two rails [1]
  routing: adaptive           # estimate
  link:
    bandwidth: 12.5 GB/s      # [1]
    latency: 110 ns           # estimate
  packet: {payload: 4 KiB, header: 30 B}  # estimate
  nic:
    count: 2                  # [1]
    injection: 23 GB/s        # [1]
    message_gap: 12 ns        # 83 million messages a second [2]
mpi:
  send_overhead: 200 ns       # estimate
  receive_overhead: 200 ns    # estimate
  latency: 770 ns             # from [3]
  eager_limit: 8 KiB          # from [3]
  reduce_bandwidth: 5 GB/s    # estimate
  protocols:                  # from [3]
    - {path: node, latency: 80 ns, bandwidth: 15 GB/s}
    - {path: network, buffer: gpu, latency: 5.6 us}
    - {path: node, buffer: gpu, latency: 17 us, bandwidth: 50 GB/s}
