description: Llama 3 70B on 4,096 H100, in fat trees of 64-port switches
machine: dgx-h100
workload: llm
ranks: 4096
fidelity: train:512
params: {model: llama3-70b, tp: 8, pp: 8, global_batch: 1024}
set: {network.nodes: 512, network.radix: 64, network.down: null, network.up: null}
vary:
  network.taper: [1, 7]
# RoCE runs with PFC alone, because DCQCN takes the queues of trains this long for congestion.
cases:
  rails, InfiniBand: {network.rail_optimised: true}
  rails, RoCE, spraying: &roce
    network.transport.kind: roce
    network.transport.congestion_control: none
    network.routing: spray
  rails, RoCE, ECMP: {<<: *roce, network.routing: ecmp}
  plain, InfiniBand: {network.rail_optimised: false}
  plain, RoCE, spraying: {<<: *roce, network.rail_optimised: false}
  plain, RoCE, ECMP: {<<: *roce, network.rail_optimised: false, network.routing: ecmp}
