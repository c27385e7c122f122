/* Reads a checkpoint, whose format save.c gives. It checks the stretches that it reads. */
#include "state.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct mapped {
    char *data;
    size_t bytes;
    bool *checked;
};

static bool damaged(const char *folder, const char *name)
{
    return mra_refuse("the checkpoint file %s/%s is damaged", folder, name);
}

static bool map(const char *folder, const char *name, struct mapped *file)
{
    char path[2 * PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    void *data = MAP_FAILED;
    if (descriptor >= 0 && fstat(descriptor, &status) == 0) {
        if (status.st_size == 0)
            damaged(folder, name);
        file->bytes = (size_t)status.st_size;
        data = mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
    }
    if (data == MAP_FAILED)
        mra_refuse("cannot read the checkpoint file %s: %m", path);
    else
        file->data = data;
    if (descriptor >= 0)
        close(descriptor);
    return data != MAP_FAILED;
}

bool mra_read_index(const char *folder, struct mra_bytes *packed)
{
    char header[80];
    struct mapped file;
    if (!map(folder, "index", &file))
        return false;
    size_t skipped = (size_t)sprintf(header, MRA_INDEX_HEADER "\n", 0u);
    bool sound = file.bytes > skipped;
    if (sound) {
        packed->count = file.bytes - skipped;
        packed->data = memcpy(mra_allocate(NULL, packed->count), file.data + skipped, packed->count);
        sprintf(header, MRA_INDEX_HEADER "\n", mra_crc(0, packed->data, packed->count));
        sound = memcmp(header, file.data, skipped) == 0;
    }
    if (!sound && file.data[0] == '{')
        mra_refuse("the checkpoint %s was written by a Python program", folder);
    munmap(file.data, file.bytes);
    return sound || damaged(folder, "index");
}

static bool is_sound(const struct mapped *file, int64_t total, int64_t stretch)
{
    int64_t start = stretch * MRA_STRETCH_BYTES;
    uint32_t found = mra_crc(0, file->data + start, (size_t)mra_min(MRA_STRETCH_BYTES, total - start));
    return memcmp(&found, file->data + total + stretch * (int64_t)sizeof found, sizeof found) == 0;
}

static bool read_ranges(struct mra_source *source, int rank, const struct mra_range *ranges,
                        const struct iovec *targets, int count)
{
    char name[32];
    struct mapped *file = (struct mapped *)source->ranks + rank;
    int64_t total = source->manifest.holders[rank].file_bytes;
    size_t stretches = (size_t)mra_stretches(total);
    sprintf(name, "rank-%d", rank);
    if (!file->data) {
        if (!map(source->place, name, file))
            return false;
        file->checked = memset(mra_allocate(NULL, stretches), 0, stretches);
    }
    if (file->bytes != (size_t)total + stretches * sizeof(uint32_t))
        return damaged(source->place, name);
    for (int index = 0; index < count; index++)
        for (int64_t done = 0, some; done < ranges[index].bytes; done += some) {
            int64_t start = ranges[index].start + done, stretch = start / MRA_STRETCH_BYTES;
            if (!file->checked[stretch] && !(file->checked[stretch] = is_sound(file, total, stretch)))
                return damaged(source->place, name);
            some = mra_min(ranges[index].bytes - done, MRA_STRETCH_BYTES - start % MRA_STRETCH_BYTES);
            memcpy((char *)targets[index].iov_base + done, file->data + start, (size_t)some);
        }
    return true;
}

static void unmap_all(struct mra_source *source)
{
    struct mapped *files = source->ranks;
    for (int rank = 0; rank < source->manifest.layout.ranks; rank++) {
        if (files[rank].data)
            munmap(files[rank].data, files[rank].bytes);
        free(files[rank].checked);
    }
}

void mra_attach_checkpoint(struct mra_source *source)
{
    size_t bytes = (size_t)source->manifest.layout.ranks * sizeof(struct mapped);
    source->ranks = memset(mra_allocate(NULL, bytes), 0, bytes);
    source->read = read_ranges;
    source->close = unmap_all;
}
