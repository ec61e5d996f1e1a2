#include "instance.h"

#include "errors.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static void *current;

const char *instance_name(const bench_case *c) {
    static char name[256];
    snprintf(name, sizeof name, "%s-%s%s%s", c->op->name, c->kind->instance, *c->tuning ? "-" : "", c->tuning);
    return name;
}

typedef moe_status entry_point(const void *params, moe_launch launch);

static void *open_instance(const char *name) {
    const char *folder = getenv("MOE_INSTANCES");
    if (!folder) die("MOE_INSTANCES is not set: run scripts/bench");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.so", folder, name);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) give_up(FAILED, "%s", dlerror());
    return library;
}

static entry_point *find_entry(void *library, const char *entry) {
    entry_point *function = NULL;
    *(void **)&function = dlsym(library, entry);
    if (!function) die("%s", dlerror());
    return function;
}

void load_instance(const bench_case *c) { current = open_instance(instance_name(c)); }

moe_status call(const char *entry, const void *params, moe_launch launch) {
    return find_entry(current, entry)(params, launch);
}

moe_status call_in(const char *instance, const char *entry, const void *params, moe_launch launch) {
    return find_entry(open_instance(instance), entry)(params, launch);
}
