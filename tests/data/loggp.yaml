description: LogGOPSim's default parameters, with every send eager
node: {ranks: 1, flops: 1 Gflop/s}
network:
  topology: fat-tree
  down: [1024]
  up: [1]
  link: {bandwidth: 166.666666666667 MB/s, latency: 0 ns}  # G = 6 ns a byte
  packet: {payload: 4 KiB}
  nic: {message_gap: 1000 ns}  # g
mpi:
  send_overhead: 1500 ns  # o
  receive_overhead: 1500 ns
  latency: 2494 ns  # L - G, since LogGP does not charge for the first byte
