/* Each rank's share of the rows, as marea/runtime/shares.py deals them. */
#include "state.h"

#include <inttypes.h>
#include <stdlib.h>

__extension__ typedef __int128 wide;

int64_t mra_fewest_rows;

static int64_t next_weight(const char **text)
{
    char *end;
    int64_t weight = strtoll(*text, &end, 10);
    *text = end + (*end == ',');
    return weight;
}

/* 0 unless there is one for each rank. */
static int64_t total_of(const char *weights, int ranks)
{
    int64_t total = 0;
    for (int64_t weight; weights && (weight = next_weight(&weights)) > 0; ranks--)
        total += weight;
    return ranks == 0 ? total : 0;
}

marea_rows mra_share(int64_t n)
{
    int rank, ranks;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *weights = getenv("MAREA_WEIGHTS");
    int64_t total = total_of(weights, ranks), ahead = 0, first = 0, end = 0;
    if (!total)
        return (marea_rows){rank * (n / ranks) + mra_min(rank, n % ranks),
                            n / ranks + (rank < n % ranks)};
    for (int next = 1; next <= rank + 1; next++) {
        first = end;
        ahead += next_weight(&weights);
        end = (int64_t)(((wide)n * ahead + total / 2) / total);
        if (n >= ranks)
            end = mra_min(mra_max(end, first + 1), n - (ranks - next));
    }
    return (marea_rows){first, end - first};
}

marea_rows marea_split(int64_t n)
{
    int ranks;
    if (n < 0)
        mra_abort("cannot split %" PRId64 " rows", n);
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (n >= ranks && (!mra_fewest_rows || n < mra_fewest_rows))
        mra_fewest_rows = n;
    return mra_share(n);
}
