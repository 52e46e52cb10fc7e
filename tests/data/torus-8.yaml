description: 512 nodes in a cubic torus, where only the links cost anything
node: {ranks: 1, flops: 1 Gflop/s}
network:
  topology: torus
  shape: [8, 8, 8]
  routing: dimension-order
  link: {bandwidth: 175 MB/s, latency: 100 ns}
  packet: {payload: 256 B}
mpi:
  collectives: {allreduce: recursive-doubling, alltoall: pairwise}
