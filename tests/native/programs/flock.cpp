// Birds as records, with vectors for scratch. It crawls until a file `release` appears.
#include <chrono>
#include <cstddef>
#include <iostream>
#include <marea.h>
#include <numeric>
#include <string>
#include <unistd.h>
#include <vector>

struct Bird {
    char kind;
    double place;
    int speed;
};

static struct Farewell {
    ~Farewell() { std::cout << (speaks ? "farewell\n" : "") << std::flush; }
    bool speaks = false;
} farewell;

static std::vector<double> places_of(const std::vector<Bird> &birds)
{
    std::vector<double> places;
    for (const Bird &bird : birds)
        places.push_back(bird.place);
    return places;
}

int main(int argc, char **argv)
{
    int rank, lengths[] = {1, 1, 1};
    std::ios::sync_with_stdio(false);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    farewell.speaks = rank == 0;
    MPI_Aint offsets[] = {offsetof(Bird, kind), offsetof(Bird, place), offsetof(Bird, speed)};
    MPI_Datatype types[] = {MPI_CHAR, MPI_DOUBLE, MPI_INT}, members, type;
    MPI_Type_create_struct(3, lengths, offsets, types, &members);
    MPI_Type_create_resized(members, 0, sizeof(Bird), &type);
    MPI_Type_commit(&type);

    marea_rows mine = marea_split(240);
    int count = static_cast<int>(mine.count);
    std::vector<Bird> birds;
    for (int index = 0; index < count; index++)
        birds.push_back({'b', 0.0, static_cast<int>(mine.first + index) % 7 - 2});
    std::vector<double> places, history;
    std::chrono::milliseconds spent{0};
    double centre = 0;

    for (int step = 0;
         marea_step(step, 6000, marea_records(birds.data(), &count, count, type, nullptr));
         step++) {
        auto before = std::chrono::steady_clock::now();
        for (Bird &bird : birds)
            bird.place += bird.speed;
        places = places_of(birds);
        double here = std::accumulate(places.begin(), places.end(), 0.0);
        MPI_Allreduce(&here, &centre, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
#ifdef FORGETS_HISTORY
        history.push_back(centre);
#endif
        if (rank == 0 && step % 20 == 0)
            std::cout << "the centre at step " + std::to_string(step) << " is " << centre << "\n";
        if (access("release", F_OK) != 0)
            usleep(20000);
        spent += std::chrono::duration_cast<std::chrono::milliseconds>(
            std::chrono::steady_clock::now() - before);
    }

    if (rank == 0)
        std::cout << history.size() << " centres" << (spent.count() < 0 ? "?" : "") << std::endl;
    return MPI_Finalize();
}
