/* Ctrl-C, SIGTERM and SIGHUP. They end the program at once until they are caught. */
#ifndef LOOKALIKE_CLI_INTERRUPT_H
#define LOOKALIKE_CLI_INTERRUPT_H

/* From now on they are only noted, and main ends the program by the signal once the command has
 * returned. lk_progress_start calls this, and sees to it that the command does return. */
void lk_catch_interrupts(void);

/* Lets them end the program again. One that was caught stays noted. */
void lk_release_interrupts(void);

/* The signal that was caught, or 0. */
int lk_interrupted(void);

/* Ends the program by the signal, so that a shell's loop stops too. */
_Noreturn void lk_die_by(int signal_number);

#endif
