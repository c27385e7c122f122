/* A small program with a quirk for each test. Usage: cases STEPS [QUIRK...]
 * With STEPS of 0 it runs until a file `release` appears. */
#include <inttypes.h>
#include <marea.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { ROWS = 7, ROOM = 64 };

static char **quirks;

static int has(const char *quirk)
{
    for (char **each = quirks; *each; each++)
        if (strcmp(*each, quirk) == 0)
            return 1;
    return 0;
}

static void note(const char *path, const char *mode, int step)
{
    FILE *file = marea_fopen(path, mode);
    fprintf(file, "%d\n", step);
    fclose(file);
}

int main(int argc, char **argv)
{
    int rank, ranks, released = 0, step = 0;
    char own[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    quirks = argv + 2;
    int64_t limit = atoi(argv[1]) ? atoi(argv[1]) : MAREA_FOREVER;
    int writes = has("writes") && rank == 0, odd = rank == 1;
    marea_rows mine = marea_split(has("split") ? 1000 : ROWS);
    if (has("split"))
        printf("rows %d %" PRId64 " %" PRId64 "\n", rank, mine.first, mine.count);
    if (has("seed"))
        printf("seed %" PRIu64 "\n", marea_seed(1));
    if (has("limit"))
        limit += ranks;

    /* Two levels, used in turn. */
    int64_t u[2][ROOM] = {{0}}, t = 0, forgotten = 0;
    int rows = has("drops-rows") ? ROWS / ranks : has("split") ? 1 : (int)mine.count;
    int width = has("width") && odd ? 2 : 1, halo = has("halo") ? 9 : 0;
    int start = has("overlap") ? 0 : (int)mine.first, tiled = has("gap") ? ROWS + 1 : ROWS;
    int tile[ROOM] = {0}, records[ROOM] = {0}, held = has("records") ? 4 : 0;
    MPI_Datatype type = has("type") && odd ? MPI_DOUBLE : MPI_INT64_T;
    if (has("narrow"))
        type = MPI_INT;
    for (int row = 0; row < rows && !marea_resumed(); row++)
        u[0][row] = mine.first + row;

    FILE *log = writes ? marea_fopen("log.txt", "w") : NULL, *lazy = NULL;
    if (log)
        fputs("steps\n", log), note("appended.txt", "w", -1);
    sprintf(own, "rank-%d.txt", rank);
    if (has("writes"))
        note(own, "w", ranks);
    if (has("fopen") && !fopen("plain.txt", "w"))
        return 1;

    for (; marea_step(
             step, limit, marea_block(u[step % 2], rows, width, type, halo),
             marea_tile(tile, 1, &tiled, &(int){has("split") ? ROWS * !rank : (int)mine.count},
                        &(int){has("split") ? 0 : start}, NULL, NULL, MPI_INT),
             marea_records(records, &held, 5, MPI_INT, NULL), marea_plain(&t, 1, MPI_INT64_T));
         step++) {
        for (int row = 0; row < rows; row++)
            u[(step + 1) % 2][row] = (3 * u[step % 2][row] + t + forgotten) % 1000003;
        t += has("differs") ? rank + 1 : 1;
        forgotten += has("forgets");
        if (writes) {
            lazy = lazy ? lazy : marea_fopen("lazy.txt", "w");
            fprintf(log, "%d\n", step), fprintf(lazy, "%d\n", step);
            note("appended.txt", "a", step), note("latest.txt", "w", step);
            if (step >= 33)
                note("late.txt", "a", step);
        }
        if (has("checkpoints") && step % 10 == 9)
            marea_checkpoint();
        if (has("signals") && step == 0)
            raise(SIGUSR1);
        if (has("dies") && step == 35 && !marea_resumed())
            fflush(NULL), _exit(9);
        if (has("full") && odd) {
            signal(SIGXFSZ, SIG_IGN);
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){8, 8});
        }
        if (has("slow-rank") && odd)
            usleep(20000);
        if (has("asks")) {
            marea_answer answer = marea_request(3);
            if (answer.outcome != MAREA_PENDING && (has("once") || ranks == 3)) {
                printf("rank %d hears %d %d\n", rank, answer.outcome, answer.ranks);
                fflush(stdout);
                if (has("once"))
                    break;
            }
        }
        if (limit == MAREA_FOREVER || has("limit")) {
            usleep(2000);
            released = access("release", F_OK) == 0;
            MPI_Bcast(&released, 1, MPI_INT, 0, MPI_COMM_WORLD);
        }
        if (released && ++step)
            break;
    }
    marea_leave();
    if (has("two-loops"))
        for (int again = 0; marea_step(again, 2, marea_plain(&t, 1, MPI_INT64_T)); again++)
            continue;

    int64_t sum = 0, total;
    for (int row = 0; row < rows; row++)
        sum += u[step % 2][row];
    MPI_Reduce(&sum, &total, 1, MPI_INT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d steps give %" PRId64 "\n", step, total);
    MPI_Finalize();
}
