#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

/* A signal handler has nowhere else to write. */
static atomic_int caught;

static void note(int signal_number) {
    atomic_store(&caught, signal_number);
}

static void handle_with(void (*handler)(int)) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof signals / sizeof signals[0]; i++) {
        struct sigaction action;
        /* nohup and a shell's & ask for some to be ignored. */
        if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) {
            action = (struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART};
            sigaction(signals[i], &action, NULL);
        }
    }
}

void lk_catch_interrupts(void) {
    handle_with(note);
}

void lk_release_interrupts(void) {
    handle_with(SIG_DFL);
}

int lk_interrupted(void) {
    return atomic_load(&caught);
}

void lk_die_by(int signal_number) {
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
    _exit(128 + signal_number);
}
