/* A program that does little but communicate, at sizes that the calibration does not measure. */

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    const int sizes[] = {100, 3000, 20000, 300000}, largest = 300000;
    char *out = calloc(largest, 1), *in = calloc(largest, 1);
    double value = 1, sum;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 4000; step++) {
        for (int index = 0; index < 4; index++) {
            MPI_Request requests[2];
            memset(out, step, sizes[index]);
            MPI_Irecv(in, sizes[index], MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, requests);
            MPI_Isend(out, sizes[index], MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, requests + 1);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        }
        MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
