// A case's raw arrays, from and to its folder.
#pragma once

#include "fail.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

typedef struct file_path {
    char text[PATH_MAX];
} file_path;

static inline file_path path_in(const char *folder, const char *name) {
    file_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= PATH_MAX) fail("%s: too long a path", folder);
    return path;
}

// A broken link counts, so that reading it fails.
static inline bool has_file(const char *folder, const char *name) {
    struct stat status;
    return !lstat(path_in(folder, name).text, &status);
}

// Whether `name` starts with that stem and then ends or has an extension, whatever its capitals and word separators.
static inline bool has_stem(const char *name, const char *stem, size_t stem_length) {
    for (size_t i = 0; i < stem_length; i++) {
        if (!isalnum((unsigned char)stem[i])) continue;
        name += strspn(name, "._- ");
        if (tolower((unsigned char)*name++) != stem[i]) return false;
    }
    return !*name || *name == '.' || *name == ' ';
}

// A file that is missing, but there in another type or spelling, was meant to be read: going on would give a wrong
// result. `stem_length` is that of its name less the type.
static inline void refuse_namesakes(const char *folder, const char *name, size_t stem_length) {
    DIR *listing = opendir(folder);
    if (!listing) fail("%s: %s", folder, strerror(errno));
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (entry->d_name[0] != '.' && entry->d_type != DT_DIR && has_stem(entry->d_name, name, stem_length))
            fail("%s/%s cannot be read: the config calls for %s, which is missing", folder, entry->d_name, name);
    closedir(listing);
}

static inline bool has_array(const char *folder, const char *name) {
    if (has_file(folder, name)) return true;
    const char *type = strrchr(name, '.');
    const bool typed = isdigit((unsigned char)name[strlen(name) - 1]); // unlike w_up.codes and w_up.zeros
    refuse_namesakes(folder, name, typed ? (size_t)(type - name) : strlen(name));
    return false;
}

// The file must hold exactly that many bytes.
static inline void *read_array(const char *folder, const char *name, int64_t bytes) {
    const file_path path = path_in(folder, name);
    struct stat status;
    FILE *file = fopen(path.text, "rb");
    if (!file || fstat(fileno(file), &status)) {
        const int error = errno;
        has_array(folder, name);
        fail("%s: %s", path.text, strerror(error));
    }
    if (status.st_size != bytes)
        fail("%s is too %s: it holds %lld bytes, and the config calls for %lld", path.text,
             status.st_size < bytes ? "short" : "long", (long long)status.st_size, (long long)bytes);
    void *array = allocate(bytes);
    if ((int64_t)fread(array, 1, bytes, file) != bytes) fail("%s: %s", path.text, strerror(errno));
    fclose(file);
    return array;
}

static inline void *read_optional_array(const char *folder, const char *name, int64_t bytes) {
    return has_array(folder, name) ? read_array(folder, name, bytes) : NULL;
}

// Writes `count` 4-byte elements, and makes the folders on the way.
static inline void write_array(const char *folder, const char *name, const void *array, int64_t count) {
    file_path path = path_in(folder, name);
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path.text, 0777);
        *slash = '/';
    }
    FILE *file = fopen(path.text, "wb");
    if (!file || (int64_t)fwrite(array, 4, count, file) != count || fclose(file))
        fail("%s: %s", path.text, strerror(errno));
}
