/* The tightest limits of the cgroups that the file `membership` lists and of their ancestors, with
 * the hierarchies mounted under `mount`. Each is SIZE_MAX if there is none. */
#ifndef LOOKALIKE_POOL_CGROUP_H
#define LOOKALIKE_POOL_CGROUP_H

#include <stddef.h>

/* Rounded up. */
size_t lk_cgroup_cpus(const char *membership, const char *mount);

size_t lk_cgroup_memory(const char *membership, const char *mount);

#endif
