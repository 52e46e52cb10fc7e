description: Molecular dynamics on Blue Gene/L, from one midplane to the whole machine
machine: bluegene-l
workload: ljs
nodes: [512, 1024, 2048, 4096, 8192, 16384, 32768, 65536]
params: {steps: 20}  # one rebuild of the neighbour lists
cases:
  32,000 atoms a node: {atoms_per_rank: 32000}
  2,048,000 atoms in all: {atoms: 2048000}
