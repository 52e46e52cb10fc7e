description: Two stencils on TaihuLight, from one supernode to the whole machine
machine: taihulight
workload: stencil
nodes: [256, 1024, 4096, 16384, 40960]
params: {steps: 1}
vary:
  scheme: [atmosphere, weno5]
