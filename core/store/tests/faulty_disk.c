/* Decides which operations fail or wait. */
#include "store/tests/faulty_vfs.h"
#include "store/tests/unsynced.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

enum { OPERATION_KINDS = 5 };

typedef struct fault_plan {
    lk_fault fault;
    bool struck;
    bool powerless;
    bool stalling;
    unsigned stalled_count;
    uint64_t counts[OPERATION_KINDS];
} fault_plan;

/* Guards the plan and everything in unsynced.c. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t stall_changed = PTHREAD_COND_INITIALIZER;
static fault_plan plan;

void lk_faulty_disk_install(void) {
    plan = (fault_plan){0};
    lk_faulty_vfs_register();
}

void lk_faulty_disk_uninstall(void) {
    lk_faulty_vfs_unregister();
    lk_unsynced_forget_all();
}

static void cut_power(uint64_t seed) {
    plan.powerless = true;
    lk_unsynced_lose_all(seed);
}

static void wait_while_stalling(void) {
    plan.stalled_count++;
    pthread_cond_broadcast(&stall_changed);
    while (plan.stalling) {
        pthread_cond_wait(&stall_changed, &mutex);
    }
    plan.stalled_count--;
}

int lk_faulty_disk_enter(unsigned operation) {
    pthread_mutex_lock(&mutex);
    if (operation != 0) {
        plan.counts[__builtin_ctz(operation)]++;
    }
    if (operation == LK_OPERATION_SYNC && plan.stalling) {
        wait_while_stalling();
    }
    if (plan.powerless) {
        return LK_NO_POWER;
    }
    if ((plan.fault.operations & operation) == 0 || (plan.struck && !plan.fault.lasting)) {
        return 0;
    }
    if (plan.fault.after > 0) {
        plan.fault.after--;
        return 0;
    }
    plan.struck = true;
    if (plan.fault.kind == LK_FAULT_KILL) {
        (void)raise(SIGKILL);
    }
    if (plan.fault.kind == LK_FAULT_POWER_CUT) {
        cut_power(plan.fault.seed);
        return LK_NO_POWER;
    }
    return plan.fault.kind == LK_FAULT_DISK_FULL ? ENOSPC : EIO;
}

void lk_faulty_disk_leave(void) {
    pthread_mutex_unlock(&mutex);
}

void lk_faulty_disk_fail(lk_fault fault) {
    pthread_mutex_lock(&mutex);
    plan.fault = fault;
    plan.struck = false;
    pthread_mutex_unlock(&mutex);
}

bool lk_faulty_disk_struck(void) {
    pthread_mutex_lock(&mutex);
    bool struck = plan.struck;
    pthread_mutex_unlock(&mutex);
    return struck;
}

void lk_faulty_disk_heal(void) {
    pthread_mutex_lock(&mutex);
    plan.fault = (lk_fault){0};
    plan.powerless = false;
    pthread_mutex_unlock(&mutex);
}

void lk_faulty_disk_cut_power(uint64_t seed) {
    pthread_mutex_lock(&mutex);
    cut_power(seed);
    pthread_mutex_unlock(&mutex);
}

uint64_t lk_faulty_disk_count(unsigned operations) {
    uint64_t count = 0;
    pthread_mutex_lock(&mutex);
    for (unsigned kind = 0; kind < OPERATION_KINDS; kind++) {
        count += (operations >> kind & 1) ? plan.counts[kind] : 0;
    }
    pthread_mutex_unlock(&mutex);
    return count;
}

static void set_stalling(bool stalling) {
    pthread_mutex_lock(&mutex);
    plan.stalling = stalling;
    pthread_cond_broadcast(&stall_changed);
    pthread_mutex_unlock(&mutex);
}

void lk_faulty_disk_stall_syncs(void) {
    set_stalling(true);
}

void lk_faulty_disk_release_syncs(void) {
    set_stalling(false);
}

bool lk_faulty_disk_await_stall(unsigned timeout_ms) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    int64_t nanoseconds = deadline.tv_nsec + (int64_t)timeout_ms * 1000000;
    deadline.tv_sec += nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;
    pthread_mutex_lock(&mutex);
    int waited = 0;
    while (!(plan.stalling && plan.stalled_count > 0) && waited == 0) {
        waited = pthread_cond_timedwait(&stall_changed, &mutex, &deadline);
    }
    bool stalled = plan.stalling && plan.stalled_count > 0;
    pthread_mutex_unlock(&mutex);
    return stalled;
}
