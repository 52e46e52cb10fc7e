"""Which algorithm each MPI library runs. The entries have the keys of a machine file's choices.

Sums are taken to be built-in and commutative, and elements to have 8 bytes.
"""

from pdes.common.collective_kinds import Collective
from pdes.mpi.algorithms.open_mpi import Entries, open_mpi_choices

V, NON_BLOCKING, IN_PLACE = ["v"], ["non-blocking"], ["in-place"]

# After MPICH 4.3's maint/tuning/coll/mpir/generic.json and ch4/generic.json.
MPICH: dict[Collective, Entries] = {
    Collective.BARRIER: [
        dict(algorithm="dissemination", forms=NON_BLOCKING),
        dict(algorithm="dissemination", two_level=True),
    ],
    Collective.BCAST: [
        dict(algorithm="mpich", forms=NON_BLOCKING, two_level=True),
        dict(algorithm="binomial", max_ranks=7, two_level=True),
        dict(algorithm="binomial", up_to=12_287, two_level=True),
        dict(algorithm="mpich", up_to=524_287, power_of_two=True, two_level=True),
        dict(algorithm="mpich"),
    ],
    Collective.REDUCE: [dict(algorithm="mpich", two_level=True)],
    Collective.ALLREDUCE: [
        dict(algorithm="recursive-doubling", forms=NON_BLOCKING, up_to=2048),
        dict(algorithm="mpich", forms=NON_BLOCKING),
        dict(algorithm="mpich", two_level=True),
    ],
    Collective.GATHER: [dict(algorithm="linear", forms=V), dict(algorithm="binomial")],
    Collective.SCATTER: [dict(algorithm="linear", forms=V), dict(algorithm="binomial")],
    Collective.ALLGATHER: [
        dict(algorithm="recursive-doubling", total_up_to=524_287, power_of_two=True),
        dict(algorithm="bruck", total_up_to=81_919),
        dict(algorithm="segmented-ring", forms=V),
        dict(algorithm="ring"),
    ],
    Collective.ALLTOALL: [
        dict(algorithm="replace", forms=IN_PLACE),
        dict(algorithm="bruck", up_to=2048, min_ranks=8, forms=NON_BLOCKING),
        dict(algorithm="bruck", up_to=256, min_ranks=8),
        dict(algorithm="scattered", up_to=32_768),
        dict(algorithm="pairwise"),
    ],
    Collective.ALLTOALLV: [dict(algorithm="replace", forms=IN_PLACE), dict(algorithm="scattered")],
    Collective.REDUCE_SCATTER: [
        dict(algorithm="recursive-halving", total_up_to=524_287),
        dict(algorithm="pairwise"),
    ],
    Collective.SCAN: [dict(algorithm="butterfly", forms=["exclusive"]), dict(algorithm="mpich")],
}

# Cray MPICH is closed. These are the settings that it printed on Frontier's test system in 2023,
# read by their names. They are for blocking calls, and whatever they leave open is as in MPICH.
CRAY_MPICH: dict[Collective, Entries] = {
    # MPICH_BCAST_ONLY_TREE, MPICH_BCAST_INTERNODE_RADIX and MPICH_BCAST_INTRANODE_RADIX
    Collective.BCAST: [dict(algorithm="four-nomial", two_level=True)],
    # MPICH_ALLREDUCE_MAX_SMP_SIZE. The first size is read from timings of LUMI.
    Collective.ALLREDUCE: [
        dict(algorithm="recursive-doubling", up_to=2048, two_level=True),
        dict(algorithm="mpich", up_to=262_144, two_level=True),
        dict(algorithm="mpich"),
    ],
    # MPICH_GATHERV_SHORT_MSG and MPICH_GATHERV_MIN_COMM_SIZE, and the same for SCATTERV
    Collective.GATHER: [dict(algorithm="binomial", up_to=131_072, min_ranks=64)],
    Collective.SCATTER: [dict(algorithm="binomial", up_to=2048, min_ranks=64)],
    # MPICH_ALLTOALL_SHORT_MSG is "64-512". The number of ranks at which it falls is an estimate.
    Collective.ALLTOALL: [dict(algorithm="bruck", up_to=512, min_ranks=8, max_ranks=1024)],
    # MPICH_ALLTOALLV_THROTTLE
    Collective.ALLTOALLV: [dict(algorithm="throttled")],
    # MPICH_REDUCE_SCATTER_MAX_COMMSIZE
    Collective.REDUCE_SCATTER: [dict(algorithm="recursive-halving", min_ranks=1001)],
}


def library_choices(library: str, kind: Collective) -> Entries:
    if library == "open-mpi":
        return open_mpi_choices(kind)
    if library == "mpich":
        return MPICH[kind]
    other_forms = [entry for entry in MPICH[kind] if entry.get("forms") in (NON_BLOCKING, IN_PLACE)]
    return other_forms + CRAY_MPICH.get(kind, []) + MPICH[kind]
