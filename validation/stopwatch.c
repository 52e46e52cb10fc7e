/* Preload this to print a program's time from MPI_Init to MPI_Finalize, and slow nothing else. */

#include <mpi.h>
#include <stdio.h>

static double start;

int MPI_Init(int *argc, char ***argv) {
    int status = PMPI_Init(argc, argv);
    start = PMPI_Wtime();
    return status;
}

int MPI_Finalize(void) {
    printf("stopwatch %f\n", PMPI_Wtime() - start);
    return PMPI_Finalize();
}
