/* Calls that wait in less usual ways, on two ranks. The argument names the case. */
#include <mpi.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
static double out[200], in[200];

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void work(void) {
    for (double start = cpu_seconds(); cpu_seconds() < start + 0.02;) {}
}

static void *take_turn(void *unused) {
    work();
    MPI_Barrier(WORLD);
    return unused;
}

/* Learns that rank 0's message is there, works, and only then takes it. */
static void look_then_work(const char *how) {
    MPI_Request request;
    MPI_Message message;
    int found = 0;
    if (!strncmp(how, "status", 6)) {
        MPI_Irecv(in, 1, MPI_DOUBLE, 0, 1, WORLD, &request);
        while (!found && how[6]) MPI_Request_get_status_all(1, &request, &found, MPI_STATUSES_IGNORE);
        while (!found) MPI_Request_get_status(request, &found, MPI_STATUS_IGNORE);
        work();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (!strcmp(how, "mprobe")) {
        MPI_Mprobe(MPI_ANY_SOURCE, 1, WORLD, &message, MPI_STATUS_IGNORE);
        work();
        MPI_Mrecv(in, 1, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
    } else {
        if (!strcmp(how, "probe")) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        else while (!found) MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
        work();
        MPI_Recv(in, 1, MPI_DOUBLE, 0, 1, WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 1 polls for a message that rank 0 sends after its work, and does a little between polls. */
static void poll_and_work(int rank) {
    int found = 0;
    if (rank == 0) {
        work();
        MPI_Send(out, 1, MPI_DOUBLE, 1, 1, WORLD);
        return;
    }
    while (!found) {
        MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
        cpu_seconds();
    }
    MPI_Recv(in, 1, MPI_DOUBLE, 0, 1, WORLD, MPI_STATUS_IGNORE);
}

int main(int count, char **words) {
    int rank, provided, sizes[] = {1, 1}, offsets[] = {0, 1};
    MPI_Request requests[2];
    MPI_Init_thread(&count, &words, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(WORLD, &rank);
    if (!strcmp(words[1], "threads")) {
        for (int turn = 0; turn < 2; turn++) {
            pthread_t thread;
            pthread_create(&thread, NULL, take_turn, NULL);
            pthread_join(thread, NULL);
        }
    } else if (!strcmp(words[1], "poll_and_work")) {
        poll_and_work(rank);
    } else if (!strcmp(words[1], "persistent")) {
        MPI_Bcast_init(out, 100, MPI_DOUBLE, 0, WORLD, MPI_INFO_NULL, requests);
        MPI_Allreduce_init(out + 100, in, 1, MPI_DOUBLE, MPI_SUM, WORLD, MPI_INFO_NULL, requests + 1);
        for (int turn = 0; turn < 3; turn++) {
            MPI_Start(requests + rank);
            MPI_Start(requests + 1 - rank);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        }
    } else if (!strcmp(words[1], "reused")) {
        void *buffer;
        MPI_Send_init(out, 1, MPI_DOUBLE, 1 - rank, 1, WORLD, requests);
        MPI_Request_free(requests);
        if (rank) MPI_Precv_init(in, 1, 1, MPI_DOUBLE, 0, 1, WORLD, MPI_INFO_NULL, requests);
        else MPI_Psend_init(out, 1, 1, MPI_DOUBLE, 1, 1, WORLD, MPI_INFO_NULL, requests);
        MPI_Start(requests);
        if (!rank) MPI_Pready(0, *requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        MPI_Buffer_attach(out, sizeof out);
        MPI_Buffer_detach(&buffer, &provided);
    } else if (!strcmp(words[1], "forms")) {
        MPI_Gather(out, 1, MPI_DOUBLE, in, 1, MPI_DOUBLE, 0, WORLD);
        MPI_Gatherv(out, 1, MPI_DOUBLE, in, sizes, offsets, MPI_DOUBLE, 0, WORLD);
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 1, MPI_DOUBLE, WORLD);
        MPI_Iexscan(out, in, 1, MPI_DOUBLE, MPI_SUM, WORLD, requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
    } else if (rank == 0) {
        work();
        MPI_Send(out, 1, MPI_DOUBLE, 1, 1, WORLD);
    } else {
        look_then_work(words[1]);
    }
    MPI_Finalize();
}
