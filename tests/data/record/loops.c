/* Time-step loops that are easy to miscount. The arguments are the case and the steps. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { BYTES = 1000 };
static char out[BYTES], in[BYTES];
static int rank, left, right;
static const char *way;

static int is(const char *name) { return !strcmp(way, name); }

static void shift(int to, int from) {
    MPI_Sendrecv(out, BYTES, MPI_BYTE, to, 0, in, BYTES, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void halo(void) { shift(right, left), shift(left, right); }

static void return_forces(void) {
    for (int side = 0; side < 2; side++) {
        int to = side ? left : right, from = side ? right : left;
        MPI_Sendrecv(out, BYTES, MPI_BYTE, to, 1, in, BYTES, MPI_BYTE, from, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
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

/* On two ranks, every call comes twice in a step. */
static void dynamics(int steps) {
    for (int step = 1; step <= steps; step++) halo(), return_forces();
}

/* On a grid of n x 1 x 1, most of a rank's messages go to itself. */
static void thin_grid(int steps) {
    for (int step = 1; step <= steps; step++) halo(), shift(rank, rank), shift(rank, rank), shift(rank, rank), shift(rank, rank);
}

static void unlike_halves(int steps) {
    for (int step = 1; step <= steps; step++) halo(), return_forces(), residual(), halo();
}

static void solve(int steps) {
    if (is("halo before")) halo(), output();
    for (int step = 1; step <= steps; step++) {
        halo();
        if (is("output in the first") && step == 1) output();
        if (is("output in the last") && step == steps) output();
        residual();
    }
    if (is("halo after")) halo(), output();
}

int main(int count, char **words) {
    int ranks;
    MPI_Init(&count, &words);
    way = words[1];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    int steps = atoi(words[2]);
    if (is("receive ahead")) receive_ahead(steps);
    else if (is("dynamics")) dynamics(steps);
    else if (is("thin grid")) thin_grid(steps);
    else if (is("unlike halves")) unlike_halves(steps);
    else solve(steps);
    return MPI_Finalize();
}
