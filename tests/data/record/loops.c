/* Time-step loops whose first or last step is not like the others. The arguments are the case and the steps. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 1000 };
static char out[BYTES], in[BYTES];
static int left, right;
static const char *way;

static int is(const char *name) { return !strcmp(way, name); }

static void halo(void) {
    MPI_Sendrecv(out, BYTES, MPI_BYTE, right, 0, in, BYTES, MPI_BYTE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, BYTES, MPI_BYTE, left, 0, in, BYTES, MPI_BYTE, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void residual(void) { MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); }

static void output(void) { MPI_Reduce(out, in, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD); }

static void receive_ahead(int steps) {
    MPI_Request request;
    MPI_Irecv(in, BYTES, MPI_BYTE, left, 0, MPI_COMM_WORLD, &request);
    for (int step = 1; step <= steps; step++) {
        MPI_Send(out, BYTES, MPI_BYTE, right, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
        if (step < steps) MPI_Irecv(in, BYTES, MPI_BYTE, left, 0, MPI_COMM_WORLD, &request);
    }
}

static void solve(int steps) {
    if (is("halo before")) halo(), output();
    for (int step = 1; step <= steps; step++) {
        halo();
        if (is("output in the last") && step == steps) output();
        residual();
    }
    if (is("halo after")) halo(), output();
}

int main(int count, char **words) {
    int rank, ranks;
    MPI_Init(&count, &words);
    way = words[1];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    (is("receive ahead") ? receive_ahead : solve)(atoi(words[2]));
    return MPI_Finalize();
}
