description: 16 leaves of 16 nodes under 16 spines, where only the links cost anything
node: {ranks: 1, flops: 1 Gflop/s}
network:
  topology: fat-tree
  down: [16, 16]
  up: [1, 16]
  routing: d-mod-k
  link: {bandwidth: 12.5 GB/s, latency: 100 ns}
  packet: {payload: 4 KiB}
mpi:
  collectives: {allreduce: recursive-doubling, alltoall: pairwise}
