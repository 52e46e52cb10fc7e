/* One of each kind of call that the recorder knows, on 3 ranks. Sizes identify the messages.
 * It is C and C++ alike. An argument picks a way to misbehave instead. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
static char out[8192], in[8192], attached[8192];
static int rank, left, right;

static void point_to_point(void) {
    MPI_Request requests[3];
    MPI_Datatype strided;
    MPI_Message message;
    int flag = 0, index, done, indices[3];

    MPI_Type_vector(5, 2, 4, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    MPI_Irecv(in, 999, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
    MPI_Ssend(out, 1, strided, right, 1, WORLD);
    MPI_Wait(requests, IGNORE);
    MPI_Barrier(WORLD);

    MPI_Sendrecv(out, 2, MPI_BYTE, right, 2, in, 999, MPI_BYTE, MPI_ANY_SOURCE, 2, WORLD, IGNORE);
    MPI_Send(out, 999, MPI_BYTE, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(in, 999, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, IGNORE);

    MPI_Recv_init(in, 3, MPI_BYTE, left, 3, WORLD, requests);
    MPI_Send_init(out, 3, MPI_BYTE, right, 3, WORLD, requests + 1);
    requests[2] = MPI_REQUEST_NULL;
    for (int turn = 0; turn < 2; turn++) {
        MPI_Startall(2, requests);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Wait(requests, IGNORE); /* inactive */
    MPI_Request_free(requests);
    MPI_Request_free(requests + 1);

    MPI_Irecv(in, 4, MPI_BYTE, left, 4, WORLD, requests);
    MPI_Isend(out, 4, MPI_BYTE, right, 4, WORLD, requests + 1);
    do MPI_Testany(3, requests, &index, &flag, IGNORE);
    while (!flag || index != MPI_UNDEFINED);

    MPI_Isend(out, 5, MPI_BYTE, right, 5, WORLD, requests);
    MPI_Mprobe(MPI_ANY_SOURCE, 5, WORLD, &message, IGNORE);
    MPI_Imrecv(in, 5, MPI_BYTE, &message, requests + 1);
    do MPI_Waitsome(3, requests, &done, indices, MPI_STATUSES_IGNORE);
    while (done != MPI_UNDEFINED);

    MPI_Buffer_attach(attached, sizeof attached);
    MPI_Bsend(out, 6, MPI_BYTE, right, 6, WORLD);
    MPI_Probe(left, 6, WORLD, IGNORE);
    MPI_Recv(in, 6, MPI_BYTE, left, 6, WORLD, IGNORE);

    MPI_Irecv(in, 1, MPI_BYTE, MPI_ANY_SOURCE, 99, WORLD, requests);
    MPI_Cancel(requests);
    MPI_Wait(requests, IGNORE);

#if MPI_VERSION >= 4
    MPI_Isendrecv(out, 7, MPI_BYTE, right, 7, in, 7, MPI_BYTE, left, 7, WORLD, requests);
    MPI_Wait(requests, IGNORE);
#else
    MPI_Sendrecv_replace(in, 7, MPI_BYTE, right, 7, left, 7, WORLD, IGNORE);
#endif
}

static void collectives(void) {
    int counts[3] = {1, 2, 3}, offsets[3] = {0, 100, 200}, sends[3] = {0}, receives[3] = {0};
    MPI_Request request;
    MPI_Allreduce(MPI_IN_PLACE, in, 3, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Gather(rank == 1 ? MPI_IN_PLACE : out, rank == 1 ? 0 : 5, MPI_INT, in, 5, MPI_INT, 1, WORLD);
    MPI_Allgatherv(out, rank + 1, MPI_INT, in, counts, offsets, MPI_INT, WORLD);
    sends[right] = receives[left] = 9;
    MPI_Alltoallv(out, sends, offsets, MPI_INT, in, receives, offsets, MPI_INT, WORLD);
    MPI_Ibcast(in, 11, MPI_BYTE, 2, WORLD, &request);
    MPI_Wait(&request, IGNORE);
}

static void communicators(void) {
    MPI_Comm pair, copy;
    MPI_Request request;
    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 0, -rank, &pair); /* ranks 2 and 0 */
    if (pair != MPI_COMM_NULL) {
        if (rank == 2) MPI_Send(out, 8, MPI_BYTE, 1, 8, pair);
        else MPI_Recv(in, 8, MPI_BYTE, 0, 8, pair, IGNORE);
        MPI_Comm_free(&pair);
    }
    MPI_Comm_idup(WORLD, &copy, &request);
    MPI_Wait(&request, IGNORE);
    MPI_Scan(out, in, 13, MPI_INT, MPI_SUM, copy);
    MPI_Barrier(MPI_COMM_SELF);
}

static void one_sided(void) {
    MPI_Win window;
    void *base;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
    MPI_Put(out, 8, MPI_BYTE, right, 0, 8, MPI_BYTE, window);
    MPI_Win_sync(window);
    MPI_Win_unlock(right, window);
    MPI_Win_free(&window);
}

static void write_file(const char *name) {
    MPI_File file;
    MPI_Request request;
    MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_iwrite_at(file, 8 * rank, out, 8, MPI_BYTE, &request);
    MPI_Wait(&request, IGNORE);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    left = (rank + 2) % 3;
    right = (rank + 1) % 3;
    if (!strcmp(mode, "quit")) exit(0);
    if (!strcmp(mode, "one-sided")) {
        one_sided();
        write_file(argv[2]);
    } else {
        point_to_point();
        collectives();
        communicators();
    }
    return MPI_Finalize();
}
