#ifndef LOOKALIKE_POOL_CPUS_H
#define LOOKALIKE_POOL_CPUS_H

#include <stddef.h>

/* The tightest CPU quota, rounded up, of the cgroups that the file `membership` lists and of their
 * ancestors, with the hierarchies mounted under `mount`. SIZE_MAX if there is none. */
size_t lk_cgroup_cpus(const char *membership, const char *mount);

#endif
