#include "service/log.h"

#include <stdarg.h>
#include <stdio.h>

void lk_log(const char *format, ...) {
    char line[16 * 1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at != '\0'; at++) {
        if ((unsigned char)*at < 0x20 || *at == 0x7f) {
            *at = '?';
        }
    }
    (void)fprintf(stderr, "lookaliked: %s\n", line);
}
