/* Locks, transfers with requests and persistent neighbourhood collectives. The argument names the
 * case. Rank 0 is the target of the others. */
#include <mpi.h>
#include <string.h>
#include <time.h>

enum { STEPS = 4, BYTES = 1000 };
static char out[2 * BYTES], in[2 * BYTES];
static int rank, ranks;
static MPI_Win windows[2];
static const char *way;

static int is(const char *name) { return !strcmp(way, name); }

static void work(void) {
    for (clock_t start = clock(); clock() < start + CLOCKS_PER_SEC / 100;) {}
}

static void hold(int type, int target, MPI_Win window) {
    MPI_Win_lock(type, target, 0, window);
    work();
    MPI_Put(out, BYTES, MPI_BYTE, target, 0, BYTES, MPI_BYTE, window);
    MPI_Win_unlock(target, window);
}

static void with_requests(void) {
    MPI_Request requests[5];
    MPI_Win window = windows[0];
    MPI_Win_lock_all(0, window);
    MPI_Rput(out, 1, MPI_BYTE, 0, 0, 1, MPI_BYTE, window, requests);
    MPI_Rget(in, 10, MPI_BYTE, 0, 8, 10, MPI_BYTE, window, requests + 1);
    MPI_Raccumulate(out, 25, MPI_INT, 0, 100, 25, MPI_INT, MPI_SUM, window, requests + 2);
    MPI_Rget_accumulate(out, 250, MPI_INT, in + 100, 250, MPI_INT, 0, 200, 250, MPI_INT, MPI_SUM, window, requests + 3);
    MPI_Rput(out, 7, MPI_BYTE, MPI_PROC_NULL, 0, 7, MPI_BYTE, window, requests + 4);
    if (is("flush")) MPI_Win_flush_all(window);
    if (!is("wait")) work();
    MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
    if (is("wait")) work();
    MPI_Win_unlock_all(window);
}

/* Neighbours start the two collectives in opposite orders. */
static void persistent(void) {
    MPI_Comm line;
    MPI_Request requests[2];
    int periodic = 0;
    MPI_Cart_create(MPI_COMM_WORLD, 1, &ranks, &periodic, 0, &line);
    MPI_Neighbor_alltoall_init(out, 100, MPI_BYTE, in, 100, MPI_BYTE, line, MPI_INFO_NULL, requests);
    MPI_Neighbor_allgather_init(out, 1, MPI_BYTE, in + BYTES, 1, MPI_BYTE, line, MPI_INFO_NULL, requests + 1);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    for (int step = 0; step < STEPS; step++) {
        MPI_Start(requests + rank % 2);
        MPI_Start(requests + 1 - rank % 2);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(requests + i);
}

int main(int count, char **words) {
    void *base;
    MPI_Init(&count, &words);
    way = words[1];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 0; i < 2; i++) MPI_Win_allocate(sizeof in, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, windows + i);
    if (is("persistent")) {
        persistent();
    } else if (is("ring")) {
        for (int step = 0; step < STEPS; step++) {
            hold(MPI_LOCK_EXCLUSIVE, (rank + 1) % ranks, windows[0]);
            hold(MPI_LOCK_EXCLUSIVE, (rank + ranks - 1) % ranks, windows[0]);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    } else if (is("barrier")) {
        if (!rank) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, windows[0]);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank) hold(MPI_LOCK_EXCLUSIVE, 0, windows[0]);
        else work(), MPI_Win_unlock(0, windows[0]);
    } else if (is("exclusive") || is("shared") || is("two windows")) {
        if (rank) hold(is("shared") ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, windows[is("two windows") && rank > 1]);
    } else if (rank) {
        with_requests();
    }
    for (int i = 0; i < 2; i++) MPI_Win_free(windows + i);
    return MPI_Finalize();
}
