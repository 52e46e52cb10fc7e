# Sources
#  [1] https://www.r-ccs.riken.jp/en/fugaku/about/
#  [2] https://en.wikipedia.org/wiki/Torus_fusion
#  [3] timings in github.com/giordano/julia-on-fugaku, benchmarks/mpi-point-to-point
description: Fugaku, 158,976 nodes in a 6-D torus that a job sees as a 3-D one
validation: Not validated.
node:
  ranks: 4                    # one for each group of 12 cores [1]
  sockets: 4                  # [1]
  flops: 3.072 Tflop/s        # at 2.0 GHz [1]
  memory: 32 GiB              # [1]
  memory_bandwidth: 1024 GB/s # [1]
  socket_link: {bandwidth: 115 GB/s, latency: 100 ns}  # estimate
network:
  topology: torus
  shape: [24, 23, 24, 2, 3, 2]                  # estimate; the product is from [1]
  wrap: [true, false, true, false, true, false] # estimate
  routing: dimension-order    # estimate
  partitions:                 # a job is shown a 3-D torus [2]; the shapes are estimates
    - {shape: [2, 2, 2]}
    - {shape: [4, 4, 4]}
    - {shape: [4, 6, 16]}
    - {shape: [8, 8, 8]}
    - {shape: [8, 8, 16]}
    - {shape: [8, 16, 16]}
    - {shape: [16, 16, 16]}
    - {shape: [16, 16, 32]}
    - {shape: [16, 32, 32]}
    - {shape: [32, 32, 32]}
    - {shape: [48, 36, 48]}
  link:
    bandwidth: 6.8 GB/s       # two lanes of 28 Gb/s [1], less their coding
    latency: 90 ns            # estimate
  packet: {payload: 1920 B, header: 128 B}  # estimate, which gives the 6.35 GB/s of [3]
  nic: {injection: 40.8 GB/s, ejection: 40.8 GB/s}  # estimate: six engines
mpi:
  send_overhead: 250 ns       # estimate
  receive_overhead: 250 ns    # estimate
  latency: 440 ns             # from [3]
  eager_limit: 32 KiB         # from [3]
  reduce_bandwidth: 5 GB/s    # estimate
