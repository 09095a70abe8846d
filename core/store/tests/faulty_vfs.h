/* Joins the two halves of the faulty disk: the VFS, and the plan that says what fails. */
#ifndef LOOKALIKE_STORE_TESTS_FAULTY_VFS_H
#define LOOKALIKE_STORE_TESTS_FAULTY_VFS_H

#include "store/tests/faulty_disk.h"

void lk_faulty_vfs_register(void);
void lk_faulty_vfs_unregister(void);

/* An operation happens between these two, so that a power cut falls wholly before or after it.
 * Entering gives 0, or the errno with which to fail. Operation 0 fails only for want of power. */
int lk_faulty_disk_enter(unsigned operation);
void lk_faulty_disk_leave(void);

/* The errno of an operation that finds the power off. */
#define LK_NO_POWER ENODEV

#endif
