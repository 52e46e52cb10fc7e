description: Kinetic Monte Carlo on up to 16,000 GPUs, with and without merged, pipelined exchanges
machine: gpu-cluster
workload: kmc
ranks: [1000, 2000, 4000, 8000, 16000]
params: {cycles: 1, bytes_per_site: 0.01}  # a compressed lattice
vary:
  exchange: [on-demand, merged]
  pipeline: [false, true]
cases:  # on 1,000 GPUs both hold the same
  1.25e12 atoms a GPU: {cells_per_rank: 8550}
  1.25e15 atoms in all: {cells: 85500}
