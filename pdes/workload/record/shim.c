/* What the generated wrappers share. It only copies arguments and clocks into one file a rank;
 * pdes/workload/traces/recording.py gives them their meaning. shim.py defines the constants and
 * the markers above this text, and puts the wrappers below it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <mpi.h>
#include <sched.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define HANDLE(handle) ((int64_t)(intptr_t)(handle))
enum { FLUSH_RECORDS = 1 << 14, SHORT_NS = 2000, LABEL_SLOTS = 1 << 14, FRAMES = 8, IN_MPI = -1 };
enum { COST_TRIALS = 16, COST_POLLS = 64 };

typedef struct { float wall_ns, cpu_ns; } Span;
typedef struct {
    int32_t call, peer, tag;
    int32_t site; /* its label. In a rank's last record: whether threads overlapped in MPI. */
    int64_t comm, request, bytes;
    Span gap, inside; /* the time since the last call ended, and within this one */
} Record;

static int file = -1, busy, overlapped;
static __thread int nested __attribute__((tls_model("initial-exec")));
static Record *records;
static size_t used, first, record_room, kept_room, status_room, target_room; /* first: this call's record */
static MPI_Request *kept;
static int *targets;
static MPI_Status *own_statuses;
static int64_t wall_ns, cpu_ns; /* CPU time is that of all the threads together */
static float own_cost_ns; /* what the recorder itself adds to each span */
static double began[4]; /* as read_times gives them */
static FILE *labels;
static struct { uintptr_t key; int32_t label; } known[LABEL_SLOTS];
static int known_count, memory, header_length;

static void fail(const char *why) {
    fprintf(stderr, "pdes record: %s\n", why);
    _exit(1);
}

static void *grown(void *array, size_t *room, size_t needed, size_t each) {
    if (needed <= *room) return array;
    *room = 2 * needed;
    if (!(array = realloc(array, *room * each))) fail("out of memory");
    return array;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* The time since the last lap, which can come out a little below 0. The CPU clock costs a system
 * call, so a span too short to have lost the core does without it. */
static Span lap(void) {
    int64_t now = read_clock(CLOCK_MONOTONIC), wall = now - wall_ns, cpu = wall;
    if (wall > SHORT_NS) {
        cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns;
        now = read_clock(CLOCK_MONOTONIC);
    }
    wall_ns = now;
    cpu_ns += cpu;
    /* A slight excess is the clock's own cost, and a larger one the work of other threads. */
    if (cpu > wall && cpu < wall + SHORT_NS) cpu = wall;
    return (Span){wall - own_cost_ns, cpu - own_cost_ns};
}

static void put(const void *data, size_t size) {
    for (ssize_t done; size; size -= done, data = (const char *)data + done)
        if ((done = write(file, data, size)) <= 0)
            fail("cannot write the trace; is the disk full?");
}

static Record *append(int call) {
    records = grown(records, &record_room, used + 1, sizeof(Record));
    records[used] = (Record){.call = call};
    return &records[used++];
}

static Record *head(void) { return &records[first]; }

/* Whether to record this call: not if MPI made it itself, or another thread is inside MPI. */
static int enter(int call) {
    if (nested || file < 0) return 0;
    if (__atomic_exchange_n(&busy, 1, __ATOMIC_ACQUIRE)) {
        __atomic_store_n(&overlapped, 1, __ATOMIC_RELAXED);
        return 0;
    }
    nested = 1;
    Span gap = lap();
    first = used;
    append(call)->gap = gap;
    return 1;
}

static void add(Span *total, Span part) {
    total->wall_ns += part.wall_ns;
    total->cpu_ns += part.cpu_ns;
}

/* The label that is kept for a key, or 0 to fill in. Once the table is crowded, none is kept. */
static int32_t *slot_for(uintptr_t key) {
    static int32_t unkept;
    size_t slot = (uint64_t)key * 0x9E3779B97F4A7C15u >> 40 & (LABEL_SLOTS - 1);
    while (known[slot].key && known[slot].key != key) slot = (slot + 1) % LABEL_SLOTS;
    if (!known[slot].key) {
        if (2 * known_count > LABEL_SLOTS) return unkept = 0, &unkept;
        known_count++;
        known[slot].key = key;
    }
    return &known[slot].label;
}

/* A label is a hash, so that all ranks agree on it. */
static int32_t hash_of(const char *text, uint32_t hash) {
    while (*text) hash = (hash ^ (unsigned char)*text++) * 16777619u;
    return hash >> 1 | 1;
}

static int32_t address_label(void *next) {
    static char program[4096];
    int32_t *label = slot_for((uintptr_t)next);
    Dl_info info;
    struct link_map *binary;
    if (*label || !dladdr1(next, &info, (void **)&binary, RTLD_DL_LINKMAP)) return *label;
    const char *path = binary->l_name, *name = basename(path);
    if (!strncmp(name, "libmpi", 6) || !strncmp(name, "libpdes-record", 14)) return *label = IN_MPI;
    if (!*path && readlink("/proc/self/exe", program, sizeof program - 1) > 0) path = program;
    uintptr_t address = (uintptr_t)next - 1 - binary->l_addr;
    *label = hash_of(path, address * 2654435761u);
    fprintf(labels, "%d %#lx %.*s\n", *label, (long)address, (int)strcspn(path, "\r\n"), path);
    return *label;
}

/* The first caller outside MPI's own libraries, through which Fortran comes. */
static int32_t site_label(void *caller) {
    int32_t label = *slot_for((uintptr_t)caller);
    void *frames[FRAMES];
    if (label > 0) return label;
    label = address_label(caller);
    for (int i = 0, n = label == IN_MPI ? backtrace(frames, FRAMES) : 0; label == IN_MPI && i < n;)
        label = address_label(frames[i++]);
    lap(); /* the search was not the program's time */
    return label == IN_MPI ? 0 : label;
}

/* The caller may have passed no name, so the pointer is read in a way that cannot crash. */
static int32_t name_label(const char *pointer) {
    char name[128] = "";
    if (pread(memory, name, sizeof name - 1, (off_t)(uintptr_t)pointer) <= 0) return 0;
    name[strcspn(name, "\r\n")] = 0;
    if (!*name) return 0;
    int32_t hash = hash_of(name, 2166136261u), *label = slot_for(~(uintptr_t)hash);
    if (!*label) fprintf(labels, "%d name %s\n", hash, name);
    return *label = hash;
}

static int leave(int error, void *caller) {
    Record *last = head();
    last->inside = lap();
    if (last->call != POLL && last->call != POLLS) last->site = site_label(caller);
    if (error != MPI_SUCCESS) last->call = FAILED_CALL;
    /* A float sum stays accurate only over a limited number of terms. */
    if (last->call == POLLS && last[-1].call == POLLS && last[-1].bytes < 1 << 16) {
        add(&last[-1].gap, last->gap);
        add(&last[-1].inside, last->inside);
        last[-1].bytes++;
        used--;
    } else if (used >= FLUSH_RECORDS) {
        put(records, used * sizeof(Record));
        used = 0;
        lap();
    }
    nested = 0;
    __atomic_store_n(&busy, 0, __ATOMIC_RELEASE);
    return error;
}

static void polled(void) {
    int again = first && (head()[-1].call == POLL || head()[-1].call == POLLS);
    head()->call = again ? POLLS : POLL;
    head()->bytes = 1;
}

static int rank_in(MPI_Comm comm) { int rank; PMPI_Comm_rank(comm, &rank); return rank; }
static int size_of(MPI_Comm comm) { int size; PMPI_Comm_size(comm, &size); return size; }
static int is_inter(MPI_Comm comm) { int inter; PMPI_Comm_test_inter(comm, &inter); return inter; }
static int peer_of(int peer) { return peer == MPI_ANY_SOURCE ? ANY : peer < 0 ? NOBODY : peer; }
static int tag_of(int tag) { return tag < 0 ? ANY : tag; }

static int64_t bytes(int64_t count, MPI_Datatype type) {
    MPI_Count size = 0;
    if (count) PMPI_Type_size_x(type, &size);
    return count * size;
}

static void sized(int64_t count, MPI_Datatype type) { head()->bytes = bytes(count, type); }

static void item(int64_t request, int peer, int tag, int64_t size) {
    *append(ITEM) = (Record){ITEM, peer_of(peer), tag_of(tag), .request = request, .bytes = size};
}

static void block(int peer, int64_t size) { if (size) item(0, peer, 0, size); }

static void matched(const MPI_Status *status) {
    Record *receive = &records[used - 1];
    if (receive->peer == NOBODY) return;
    receive->peer = status->MPI_SOURCE;
    receive->tag = status->MPI_TAG;
}

static void keep(int count, const MPI_Request *requests) {
    if (count <= 0) return;
    kept = grown(kept, &kept_room, count, sizeof *kept);
    memcpy(kept, requests, count * sizeof *kept);
}

/* Stands in for ignored statuses, since only they say whom a wildcard matched. */
static MPI_Status *spare(int count) {
    own_statuses = grown(own_statuses, &status_room, count > 0 ? count : 1, sizeof(MPI_Status));
    return own_statuses;
}

static void completed(int index, const MPI_Status *status) {
    int cancelled;
    if (kept[index] == MPI_REQUEST_NULL) return;
    PMPI_Test_cancelled(status, &cancelled);
    item(HANDLE(kept[index]), status->MPI_SOURCE, status->MPI_TAG, cancelled);
}

/* Lists a receive from each of the rank's sources, with no size. Returns how many `targets` it has. */
static int neighbours(MPI_Comm comm) {
    int topology, in = 0, out = 0, weighted;
    PMPI_Topo_test(comm, &topology);
    if (topology == MPI_CART) PMPI_Cartdim_get(comm, &in), out = in *= 2;
    else if (topology == MPI_GRAPH) PMPI_Graph_neighbors_count(comm, rank_in(comm), &in), out = in;
    else PMPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    targets = grown(targets, &target_room, 2 * (in + out) + 1, sizeof(int));
    int *sources = targets, *weights = targets + in + out;
    if (topology == MPI_CART)
        for (int i = 0; i < in; i += 2) PMPI_Cart_shift(comm, i / 2, 1, targets + i, targets + i + 1);
    else if (topology == MPI_GRAPH) PMPI_Graph_neighbors(comm, rank_in(comm), in, targets);
    else PMPI_Dist_graph_neighbors(comm, in, sources += out, weights, out, targets, weights + in);
    for (int i = 0; i < in; i++) item(0, sources[i], 0, -1);
    return out;
}

/* An item with the handle, the size (0 for an intercommunicator) and a hash of the members. */
static void created(MPI_Comm comm, MPI_Comm like) {
    if (comm == MPI_COMM_NULL) return;
    int size = is_inter(like) ? 0 : size_of(like), lists = rank_in(like) == 0;
    uint64_t hash = 0;
    size_t entry = used;
    MPI_Group group, world;
    append(ITEM);
    PMPI_Comm_group(like, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int position = 0, member; position < size; position++) {
        PMPI_Group_translate_ranks(group, 1, &position, world, &member);
        hash = (hash ^ hash >> 29 ^ (uint64_t)(member + 1)) * 0x9E3779B97F4A7C15u;
        if (lists) item(0, member, 0, 0);
    }
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
    records[entry] = (Record){ITEM, .comm = HANDLE(comm), .request = hash, .bytes = size};
}

static void shares_memory(void) { if (used > first + 1) records[first + 1].tag = 1; }

/* Seconds: by the wall, of all threads' CPU, of this one's, and that it has waited for a core. */
static void read_times(double times[4]) {
    FILE *scheduler = fopen("/proc/thread-self/schedstat", "r");
    times[0] = read_clock(CLOCK_MONOTONIC) / 1e9;
    times[1] = read_clock(CLOCK_PROCESS_CPUTIME_ID) / 1e9;
    times[2] = read_clock(CLOCK_THREAD_CPUTIME_ID) / 1e9;
    if (!scheduler || fscanf(scheduler, "%*f %lf", &times[3]) != 1) times[3] = 0;
    times[3] /= 1e9;
    if (scheduler) fclose(scheduler);
}

/* Handles of one MPI library would crash another. */
static void check_library(void) {
    Dl_info self;
    dladdr(&file, &self);
    void *compiled_for = dlsym(dlopen(self.dli_fname, RTLD_LAZY), "PMPI_Comm_rank");
    if (compiled_for && compiled_for != dlsym(RTLD_NEXT, "PMPI_Comm_rank"))
        fail("this program uses another MPI library than the compiler's. "
             "Name the mpicc that belongs to it with --mpicc.");
}

/* Lines of `name: value`, as in /proc/cpuinfo, from which the processor's is copied. */
static void write_header(const char *host) {
    static char header[HEADER_BYTES], library[MPI_MAX_LIBRARY_VERSION_STRING], line[256];
    int length;
    cpu_set_t cores;
    FILE *text = fmemopen(header, sizeof header - 256, "w"), *cpus = fopen("/proc/cpuinfo", "r");
    PMPI_Get_library_version(library, &length);
    fprintf(text, MAGIC "\nrank: %d\nranks: %d\nhost: %s\nlibrary: %.*s\n", rank_in(MPI_COMM_WORLD),
            size_of(MPI_COMM_WORLD), host, (int)strcspn(library, ",\n"), library);
    while (cpus && fgets(line, sizeof line, cpus))
        if (!strncmp(line, "model name", 10)) { fputs(line, text); break; }
    if (cpus) fclose(cpus);
    fputs("cores: ", text);
    if (!sched_getaffinity(0, sizeof cores, &cores))
        for (int core = CPU_SETSIZE; core--;) fputc('0' + !!CPU_ISSET(core, &cores), text);
    fclose(text);
    header_length = strlen(header);
    put(header, sizeof header);
}

/* Time runs of polls with nothing in or between them. The quickest was disturbed least. */
static void measure_own_cost(void) {
    float least_ns = SHORT_NS;
    for (int trial = 0; trial < COST_TRIALS; trial++, used = 0) {
        for (int poll = 0; poll <= COST_POLLS && enter(POLL); poll++) {
            polled();
            leave(MPI_SUCCESS, NULL);
        }
        float cost_ns = (records[1].gap.wall_ns + records[1].inside.wall_ns) / (2 * COST_POLLS);
        if (cost_ns < least_ns) least_ns = cost_ns;
    }
    own_cost_ns = least_ns;
}

static void begin(void) {
    char host[256] = "", path[8192 + 8], *folder = getenv(FOLDER_VARIABLE);
    if (file >= 0) return;
    if (!folder) fail("the launcher must pass " FOLDER_VARIABLE " on to every rank.");
    gethostname(host, sizeof host - 1);
    /* The name is unique even if the command starts several jobs. */
    snprintf(path, sizeof path - 8, "%s/%d.%s.%d.calls", folder, rank_in(MPI_COMM_WORLD), host, getpid());
    if ((file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
        fail("cannot make a file beside the output. Every node must see that folder.");
    strcpy(strrchr(path, '.'), ".labels");
    if (!(labels = fopen(path, "we"))) fail("cannot write the trace; is the disk full?");
    setvbuf(labels, NULL, _IOLBF, 0); /* or a forked child would write the buffer again */
    memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    write_header(host);
    measure_own_cost();
    append(PREDEFINED);
    created(MPI_COMM_WORLD, MPI_COMM_WORLD);
    append(PREDEFINED);
    created(MPI_COMM_SELF, MPI_COMM_SELF);
    read_times(began);
    lap();
}

static void finish(int call) {
    if (!enter(call)) return;
    head()->site = __atomic_load_n(&overlapped, __ATOMIC_RELAXED);
    put(records, used * sizeof(Record));
    /* The header's last lines, in whole microseconds, which no locale changes. */
    static const char *names[] = {"wall_us", "cpu_us", "own_cpu_us", "queued_us"};
    double ended[4];
    read_times(ended);
    lseek(file, header_length, SEEK_SET);
    for (int i = 0; i < 4; i++) dprintf(file, "\n%s: %.0f", names[i], 1e6 * (ended[i] - began[i]));
    if (close(file) || fclose(labels)) fail("cannot write the trace; is the disk full?");
    file = -1;
}
