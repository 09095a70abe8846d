#ifndef LOOKALIKE_SERVICE_LOG_H
#define LOOKALIKE_SERVICE_LOG_H

/* Writes one line to standard error. Control characters become `?`. Any thread may call it. */
__attribute__((format(printf, 1, 2))) void lk_log(const char *format, ...);

#endif
